//! The state of one thread.

use super::remote::Remote;
use crate::arch::{EXTENDED_STATE, RegisterSets, Registers};
use crate::error::{Context, busy};
use crate::frozen::StoppedThread;
use crate::image::Thread;
use crate::syscall::syscall;
use crate::{Result, proc, sys};

/// `getpriority` returns this less the nice value, so that it is never negative.
const NICE_OFFSET: i64 = 20;

pub(super) fn save(remote: &Remote, thread: &StoppedThread) -> Result<Thread> {
    let (&StoppedThread { tid, ref registers, signal_mask }, buffer) = (thread, remote.buffer);
    // The vDSO computes the time from data that a restore replaces.
    if remote.vdso.contains(&registers.0[Registers::PROGRAM_COUNTER]) {
        busy!("is reading the clock");
    }
    let status = proc::text(format_args!("{}/task/{tid}/status", remote.pid))?;
    if proc::field::<u64>(&status, "SigPnd:", 16)? | proc::field::<u64>(&status, "ShdPnd:", 16)? != 0 {
        busy!("has a signal pending");
    }
    let prctl = |option: i32| remote.query::<2>(tid, syscall!(SYS_prctl, option, buffer));
    let rseq = sys::rseq(tid).context("read a thread's registration for restartable sequences")?;
    Ok(Thread {
        tid,
        name: prctl(libc::PR_GET_NAME)?,
        registers: registers.clone(),
        extended_state: RegisterSets::read(tid, EXTENDED_STATE)?,
        signal_mask,
        signal_stack: signal_stack(remote, tid)?,
        death_signal: prctl(libc::PR_GET_PDEATHSIG)?[0],
        clear_tid_address: prctl(libc::PR_GET_TID_ADDRESS)?[0],
        robust_list: remote.query(tid, syscall!(SYS_get_robust_list, 0, buffer, buffer + 8))?,
        rseq,
        affinity: remote.query(tid, syscall!(SYS_sched_getaffinity, 0, 128, buffer))?,
        scheduler: remote.call(tid, syscall!(SYS_sched_getscheduler, 0))?,
        nice: NICE_OFFSET - remote.attempt(tid, syscall!(SYS_getpriority, libc::PRIO_PROCESS, 0))?,
    })
}

fn signal_stack(remote: &Remote, tid: i32) -> Result<[u64; 3]> {
    let [start, flags, size] = remote.query(tid, syscall!(SYS_sigaltstack, 0, remote.buffer))?;
    // The kernel works out from the stack pointer whether the thread is on it.
    Ok([start, flags & !u64::from(libc::SS_ONSTACK.cast_unsigned()), size])
}
