//! The state that a process's threads share, apart from memory and descriptors.

use super::isolation::capabilities;
use super::remote::Remote;
use crate::error::{Context, busy, refuse};
use crate::image::{Attributes, Family, PAGE, PosixTimer, Process, Timers};
use crate::sys::{self, Shared};
use crate::syscall::syscall;
use crate::{Frozen, Result, proc};

const RESOURCE_LIMITS: i32 = 16;
const PROTECTION_KEYS: u64 = 16;
const GET_BARRIER_REGISTRATIONS: i32 = 1 << 9;
/// Timer ids are given out in order, so a restore makes and deletes all those before the last.
const MAX_TIMER_ID: u64 = 4096;

/// The fields of `/proc/PID/stat`.
struct Stat(String);

impl Stat {
    fn read(pid: i32) -> Result<Self> {
        let text = proc::text(format_args!("{pid}/stat"))?;
        Ok(Self(text.rsplit_once(')').map_or("", |(_, fields)| fields).to_owned()))
    }

    /// Numbered as in proc_pid_stat(5).
    fn field<T: TryFrom<i128>>(&self, number: usize) -> Result<T> {
        proc::number(self.0.split_whitespace().nth(number - 3), 10)
    }
}

pub(super) fn family(pid: i32) -> Result<Family> {
    let stat = Stat::read(pid)?;
    Ok(Family { parent: stat.field(4)?, group: stat.field(5)?, session: stat.field(6)? })
}

/// The ids of the frozen processes, with each parent before its children.
pub(super) fn parents_first(frozen: &Frozen) -> Result<Vec<i32>> {
    let parents = frozen.processes.keys().map(|&pid| Ok((pid, family(pid)?.parent)));
    let parents = parents.collect::<Result<Vec<_>>>()?;
    let (mut order, mut done) = (vec![1], 0);
    while let Some(&next) = order.get(done) {
        order.extend(parents.iter().filter(|(_, parent)| *parent == next).map(|(pid, _)| pid));
        done += 1;
    }
    if order.len() != parents.len() + 1 {
        busy!("a process has its parent outside the sandbox");
    }
    Ok(order.split_off(1))
}

/// Refuses a process that `fork`, `setsid` and `setpgid` could not put in its place again.
pub(super) fn check_family(process: &Process, all: &[Process]) -> Result<()> {
    let find = |pid| all.iter().find(|other| other.pid == pid);
    let (pid, Family { parent, group, session }) = (process.pid, process.family);
    if session != pid && find(parent).is_none_or(|parent| parent.family.session != session) {
        busy!("has outlived its parent");
    }
    if find(group).is_none_or(|leader| leader.family.group != group) {
        busy!("has outlived the leader of its process group");
    }
    let Some(parent) = find(parent) else { return Ok(()) };
    for object in [Shared::Memory, Shared::Descriptors, Shared::Folders] {
        if sys::is_shared(pid, parent.pid, object).context("compare it with its parent")? {
            busy!("shares memory or descriptors with its parent");
        }
    }
    Ok(())
}

pub(super) fn attributes(remote: &Remote) -> Result<Attributes> {
    let (pid, buffer) = (remote.pid, remote.buffer);
    let (stat, status) = (Stat::read(pid)?, proc::text(format_args!("{pid}/status"))?);
    refuse_unusual(remote, &stat)?;
    // The fields of `prctl_mm_map`. Only the process knows the end of its heap, which has the number 0 here.
    let mut layout = [26, 27, 45, 46, 47, 0, 28, 48, 49, 50, 51];
    for address in &mut layout {
        *address = match usize::try_from(*address) {
            Ok(number @ 1..) => stat.field(number)?,
            _ => remote.call(pid, syscall!(SYS_brk, 0))?,
        };
    }
    let limit = |resource| remote.query(pid, syscall!(SYS_prlimit64, 0, resource, 0, buffer));
    let [subreaper] = remote.query(pid, syscall!(SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, buffer))?;
    Ok(Attributes {
        umask: proc::field(&status, "Umask:", 8)?,
        groups: proc::line(&status, "Groups:")?.to_owned(),
        dumpable: remote.call(pid, syscall!(SYS_prctl, libc::PR_GET_DUMPABLE))?,
        subreaper,
        no_huge_pages: remote.call(pid, syscall!(SYS_prctl, libc::PR_GET_THP_DISABLE))?,
        oom_score_adj: proc::text(format_args!("{pid}/oom_score_adj"))?,
        barriers: remote.call(pid, syscall!(SYS_membarrier, GET_BARRIER_REGISTRATIONS))?,
        protection_keys: protection_keys(remote)?,
        capabilities: capabilities(&status)?,
        limits: (0..RESOURCE_LIMITS).map(limit).collect::<Result<_>>()?,
        signal_actions: signal_actions(remote, &status)?,
        layout,
        auxiliary_vector: proc::bytes(format_args!("{pid}/auxv"))?,
    })
}

fn refuse_unusual(remote: &Remote, stat: &Stat) -> Result<()> {
    let pid = remote.pid;
    if stat.field::<i64>(7)? != 0 {
        refuse!("has a terminal");
    }
    if stat.field::<i32>(38)? != libc::SIGCHLD {
        refuse!("tells its parent of its end by an unusual signal");
    }
    if proc::text(format_args!("{pid}/personality"))? != proc::text("self/personality")? {
        refuse!("has changed its personality");
    }
    #[cfg(target_arch = "x86_64")]
    refuse_amx(remote)?;
    Ok(())
}

#[cfg(target_arch = "x86_64")]
fn refuse_amx(remote: &Remote) -> Result<()> {
    const GET_PERMITTED_REGISTER_SETS: i32 = 0x1022;
    const AMX_TILES: u64 = 1 << 18;
    let [register_sets] =
        remote.query(remote.pid, syscall!(SYS_arch_prctl, GET_PERMITTED_REGISTER_SETS, remote.buffer))?;
    if register_sets & AMX_TILES != 0 {
        refuse!("uses the processor's AMX registers");
    }
    Ok(())
}

fn signal_actions(remote: &Remote, status: &str) -> Result<Vec<(i32, [u64; 4])>> {
    let handled = proc::field::<u64>(status, "SigCgt:", 16)? | proc::field::<u64>(status, "SigIgn:", 16)?;
    // SIGCHLD has flags that matter without a handler.
    let signals = (1..=64).filter(|&signal| handled >> (signal - 1) & 1 == 1 || signal == libc::SIGCHLD);
    let action = |signal| remote.query(remote.pid, syscall!(SYS_rt_sigaction, signal, 0, remote.buffer, 8));
    signals.map(|signal| Ok((signal, action(signal)?))).collect()
}

/// A key may be allocated and not yet used. For a page that is not mapped, only such a key gets as far as ENOMEM.
fn protection_keys(remote: &Remote) -> Result<u64> {
    let mut keys = 0;
    for key in 1..PROTECTION_KEYS {
        let result = remote.attempt(remote.pid, syscall!(SYS_pkey_mprotect, 0, PAGE, 0, key))?;
        keys |= u64::from(result == -i64::from(libc::ENOMEM)) << key;
    }
    Ok(keys)
}

pub(super) fn timers(remote: &Remote) -> Result<Timers> {
    let (pid, buffer) = (remote.pid, remote.buffer);
    let mut timers = Timers::default();
    for (which, setting) in (0..).zip(&mut timers.interval) {
        *setting = remote.query(pid, syscall!(SYS_getitimer, which, buffer))?;
    }
    // Each is: ID: 0, signal: 14/0000000000000000, notify: signal/tid.7, ClockID: 1
    for lines in proc::text(format_args!("{pid}/timers"))?.lines().collect::<Vec<_>>().chunks(4) {
        let text = lines.join("\n");
        let id = proc::field(&text, "ID:", 10)?;
        if id > MAX_TIMER_ID {
            refuse!("has made more than {MAX_TIMER_ID} timers");
        }
        let mut signal = proc::line(&text, "signal:")?.split('/');
        let (signal, value): (u64, u64) =
            (proc::number(signal.next(), 10)?, proc::number(signal.next(), 16)?);
        let (notify, thread) = match proc::line(&text, "notify:")? {
            how if how.starts_with("none") => (libc::SIGEV_NONE, 0),
            how if how.contains("/tid.") => (libc::SIGEV_THREAD_ID, proc::number_after(how, ".", 10)?),
            _ => (libc::SIGEV_SIGNAL, 0),
        };
        timers.posix.push(PosixTimer {
            id,
            clock: proc::field(&text, "ClockID:", 10)?,
            event: [value, signal | u64::from(notify.cast_unsigned()) << 32, thread],
            setting: remote.query(pid, syscall!(SYS_timer_gettime, id, buffer))?,
        });
    }
    timers.posix.sort_by_key(|timer| timer.id);
    Ok(timers)
}
