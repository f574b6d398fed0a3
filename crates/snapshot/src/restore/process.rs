//! The steps that give a process and its threads the rest of their state.

use super::layout::Layout;
use super::open_files::Opened;
use super::script::{Script, Scripts, step};
use crate::frozen::StoppedThread;
use crate::image::{Process, Thread};
use crate::syscall::{inject_ok, syscall};
use crate::{Confinement, Result, proc};

const CAPABILITY_VERSION_3: u64 = 0x2008_0522;
const LAST_CAPABILITY: u64 = 40;
const FILTER_INSTRUCTION_BYTES: u64 = 8;

/// It needs the opened files, so it comes before the descriptors are put in place.
pub(super) fn restore(script: &mut Script, process: &Process, opened: &Opened) {
    let attributes = &process.attributes;
    let (vector, program) = (&attributes.auxiliary_vector, opened.number(process.program));
    let tail = [script.bytes(vector), vector.len() as u64 | u64::from(program.cast_unsigned()) << 32];
    let layout = [attributes.layout.as_slice(), &tail].concat();
    step!(
        script,
        SYS_prctl,
        libc::PR_SET_MM,
        libc::PR_SET_MM_MAP,
        script.words(&layout),
        8 * layout.len() as u64
    );
    step!(script, SYS_fchdir, opened.number(process.working_directory));
    step!(script, SYS_umask, attributes.umask);
    if process.family.group != process.pid {
        step!(script, SYS_setpgid, 0, process.family.group);
    }
    // Scripts end with SIGTRAP, so its action is set by `finish`.
    for (signal, action) in attributes.signal_actions.iter().filter(|(signal, _)| *signal != libc::SIGTRAP) {
        step!(script, SYS_rt_sigaction, *signal, script.words(action), 0, 8);
    }
    for barrier in (0..u64::BITS).map(|bit| 1 << bit).filter(|bit| attributes.barriers & bit != 0) {
        step!(script, SYS_membarrier, barrier);
    }
    step!(script, SYS_prctl, libc::PR_SET_CHILD_SUBREAPER, attributes.subreaper);
    step!(
        script,
        SYS_prctl,
        libc::PR_SET_THP_DISABLE,
        attributes.no_huge_pages & 1,
        attributes.no_huge_pages & !1
    );
}

/// Takes away the capabilities that entering the user namespace gave, and installs the seccomp filters.
pub(super) fn confine(script: &mut Script, process: &Process, confinement: &Confinement) {
    let [effective, permitted, inheritable, bounding] = process.attributes.capabilities;
    for capability in (0..=LAST_CAPABILITY).filter(|capability| bounding >> capability & 1 == 0) {
        step!(script, SYS_prctl, libc::PR_CAPBSET_DROP, capability);
    }
    // The kernel wants the low halves of the three sets, and then the high halves.
    let halves = [0, 4]
        .map(|first| [effective, permitted, inheritable].map(|set| set.to_le_bytes()[first..][..4].to_vec()));
    // This comes before the filters, one of which may only pretend to do it.
    step!(script, SYS_capset, script.words(&[CAPABILITY_VERSION_3]), script.bytes(&halves.concat().concat()));
    step!(script, SYS_prctl, libc::PR_SET_NO_NEW_PRIVS, 1);
    for filter in &confinement.filters {
        let program = [filter.len() as u64 / FILTER_INSTRUCTION_BYTES, script.bytes(filter)];
        step!(script, SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, script.words(&program));
    }
}

pub(super) fn restore_thread(script: &mut Script, thread: &Thread) {
    let Thread { robust_list, rseq, .. } = thread;
    step!(script, SYS_sigaltstack, script.words(&thread.signal_stack));
    step!(script, SYS_set_tid_address, thread.clear_tid_address);
    step!(script, SYS_set_robust_list, robust_list[0], robust_list[1]);
    if rseq.address != 0 {
        step!(script, SYS_rseq, rseq.address, rseq.size, 0, rseq.signature);
    }
    step!(script, SYS_prctl, libc::PR_SET_NAME, script.words(&thread.name));
    step!(script, SYS_prctl, libc::PR_SET_PDEATHSIG, thread.death_signal);
    step!(script, SYS_sched_setaffinity, 0, 128, script.words(&thread.affinity));
    step!(script, SYS_sched_setscheduler, 0, thread.scheduler, script.words(&[0]));
    step!(script, SYS_setpriority, libc::PRIO_PROCESS, 0, thread.nice);
}

/// Timers can name threads, and limits could have stopped the earlier steps.
pub(super) fn restore_last(script: &mut Script, process: &Process) {
    let mut next_id = 0;
    for timer in &process.timers.posix {
        let (event, id) = (script.words(&[timer.event.as_slice(), &[0; 5]].concat()), script.words(&[0]));
        // Ids are given out in order.
        for unused in next_id..timer.id {
            step!(script, SYS_timer_create, timer.clock, event, id);
            step!(script, SYS_timer_delete, unused);
        }
        step!(script, SYS_timer_create, timer.clock, event, id);
        step!(script, SYS_timer_settime, timer.id, 0, script.words(&timer.setting));
        next_id = timer.id + 1;
    }
    for (which, setting) in (0..).zip(&process.timers.interval) {
        step!(script, SYS_setitimer, which, script.words(setting));
    }
    for (resource, limit) in (0..).zip(&process.attributes.limits) {
        step!(script, SYS_prlimit64, 0, resource, script.words(limit));
    }
}

/// Makes the calls after which no script can run, and returns the threads as they are to go on.
pub(super) fn finish(
    process: &Process,
    layout: &Layout,
    scripts: &mut Scripts,
) -> Result<Vec<StoppedThread>> {
    let (pid, attributes, instruction) = (process.pid, &process.attributes, scripts.instruction());
    // On arm64, X7 cannot be set at the stop that follows a call. The calls below leave it as it is.
    process.threads[0].registers.write(pid)?;
    let score = format!("{pid}/oom_score_adj");
    if proc::text(&score)? != attributes.oom_score_adj {
        proc::write(score, &attributes.oom_score_adj)?;
    }
    if let Some((signal, action)) =
        attributes.signal_actions.iter().find(|(signal, _)| *signal == libc::SIGTRAP)
    {
        let mut data = scripts.new_script();
        let call = syscall!(SYS_rt_sigaction, *signal, data.words(action), 0, 8);
        scripts.store(data)?;
        inject_ok(pid, instruction, &call)?;
    }
    if attributes.dumpable != 1 {
        inject_ok(pid, instruction, &syscall!(SYS_prctl, libc::PR_SET_DUMPABLE, 0))?;
    }
    // This unmaps the instruction that makes the call, but the thread stops before it would return there.
    let addresses = &layout.addresses;
    inject_ok(pid, instruction, &syscall!(SYS_munmap, addresses.start, addresses.end - addresses.start))?;
    let stopped = |&Thread { tid, signal_mask, ref registers, ref extended_state, .. }| {
        extended_state.write(tid)?;
        registers.write(tid)?;
        Ok(StoppedThread { tid, registers: registers.clone(), signal_mask })
    };
    process.threads.iter().map(stopped).collect()
}
