//! The system calls that read the wall clock, and those that wait until it shows some time.

use std::sync::LazyLock;
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::time::{ClockId, DynamicClockId, Timespec, clock_gettime, clock_gettime_dynamic};
use sandtest_snapshot::tracee;
use sandtest_wire::agent::Fault;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, BpfProgramRef, SeccompAction, SeccompCmpArgLen, SeccompCondition,
    SeccompFilter, SeccompRule,
};

use crate::sys::ptrace::{self, Call};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const WALL_CLOCKS: [i32; 4] =
    [libc::CLOCK_REALTIME, libc::CLOCK_REALTIME_COARSE, libc::CLOCK_REALTIME_ALARM, libc::CLOCK_TAI];
const FUTEX_COMMAND: i32 = 0x7f;
/// The red zone, which a function may use below its stack pointer, and then room for an `itimerspec`.
const SCRATCH_DEPTH: u64 = 128 + 32;

/// A pointer that a call was given, and that now leads to a copy of ours.
#[derive(Clone, Copy)]
pub(super) struct ReplacedArgument {
    pub index: usize,
    pub original: u64,
}

pub(super) fn filter() -> Result<BpfProgramRef<'static>, Fault> {
    static FILTER: LazyLock<Result<BpfProgram, BackendError>> = LazyLock::new(compile);
    FILTER.as_deref().map_err(|error| Fault::new("build the seccomp filter", error))
}

fn compile() -> Result<BpfProgram, BackendError> {
    let word = |value: i32| u64::from(value.cast_unsigned());
    let int = |index, comparison, value| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, word(value))
    };
    let has_flag = |index, flag| int(index, MaskedEq(word(flag)), flag);
    let is_given = |index| SeccompCondition::new(index, SeccompCmpArgLen::Qword, Ne, 0);
    let is_absolute = || SeccompRule::new(vec![has_flag(1, libc::TIMER_ABSTIME)?]);
    let clocks = WALL_CLOCKS.map(|clock| SeccompRule::new(vec![int(0, Eq, clock)?]));
    let futex = [
        has_flag(1, libc::FUTEX_CLOCK_REALTIME)?,
        int(1, MaskedEq(word(FUTEX_COMMAND)), libc::FUTEX_LOCK_PI)?,
    ]
    .map(|operation| SeccompRule::new(vec![operation, is_given(3)?]));
    let rules = [
        (libc::SYS_clock_gettime, clocks.into_iter().collect::<Result<_, _>>()?),
        (libc::SYS_gettimeofday, Vec::new()),
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_time, Vec::new()),
        (libc::SYS_futex, futex.into_iter().collect::<Result<_, _>>()?),
        (libc::SYS_futex_waitv, Vec::new()),
        (libc::SYS_clock_nanosleep, vec![is_absolute()?]),
        (libc::SYS_timerfd_settime, vec![is_absolute()?]),
        (libc::SYS_timer_settime, vec![is_absolute()?]),
        (libc::SYS_mq_timedsend, Vec::new()),
        (libc::SYS_mq_timedreceive, Vec::new()),
    ];
    let architecture = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules.into(), SeccompAction::Allow, SeccompAction::Trace(0), architecture)?.try_into()
}

/// Gives the moved time to a thread that the filter has stopped, or turns its deadline into a real time.
pub(super) fn handle(thread: Pid, offset: i64) -> io::Result<Option<ReplacedArgument>> {
    let call = ptrace::stopped_call(thread)?;
    if offset == 0 {
        return Ok(None);
    }
    let replaced = match tell_time(thread, &call, offset) {
        Ok(Some(result)) => {
            return tracee::skip_call(thread.as_raw_pid(), result).map(|()| None).map_err(io::Error::other);
        }
        Ok(None) => copy_deadline(thread, &call, offset),
        Err(error) => Err(error),
    };
    match replaced {
        Ok(Some((index, copy))) => {
            tracee::set_argument(thread.as_raw_pid(), index, copy).map_err(io::Error::other)?;
            Ok(Some(ReplacedArgument { index, original: call.arguments[index] }))
        }
        // The kernel refuses a bad pointer itself.
        Ok(None) | Err(Errno::IO | Errno::FAULT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Does the work of a call that reads the clock, and returns its result.
fn tell_time(thread: Pid, call: &Call, offset: i64) -> Result<Option<i64>, Errno> {
    let [first, second, ..] = call.arguments;
    let shifted = |real: Timespec| shift([real.tv_sec, real.tv_nsec], offset);
    let now = || shifted(clock_gettime(ClockId::Realtime));
    let write_if_wanted =
        |address, words: &[i64]| if address == 0 { Ok(()) } else { write(thread, address, words) };
    match call.number.cast_signed() {
        libc::SYS_clock_gettime if int(first) == libc::CLOCK_TAI => {
            write(thread, second, &shifted(clock_gettime_dynamic(DynamicClockId::Tai)?))?;
        }
        libc::SYS_clock_gettime => write(thread, second, &now())?,
        libc::SYS_gettimeofday => {
            let [seconds, nanos] = now();
            write_if_wanted(first, &[seconds, nanos / 1000])?;
            // The obsolete time zone, which is UTC.
            write_if_wanted(second, &[0])?;
        }
        #[cfg(target_arch = "x86_64")]
        libc::SYS_time => {
            let [seconds, _] = now();
            return write_if_wanted(first, &[seconds]).map(|()| Some(seconds));
        }
        _ => return Ok(None),
    }
    Ok(Some(0))
}

/// Puts the real time of a call's deadline on the thread's stack. Returns which argument must point there, and
/// the address. The caller's own copy stays as it is, since other threads may read it.
fn copy_deadline(thread: Pid, call: &Call, offset: i64) -> Result<Option<(usize, u64)>, Errno> {
    let Some((index, length)) =
        deadline_argument(thread, call).filter(|&(index, _)| call.arguments[index] != 0)
    else {
        return Ok(None);
    };
    let addresses = (0..length).map(|word| call.arguments[index].wrapping_add(8 * word));
    let mut words =
        addresses.map(|address| ptrace::read_word(thread, address)).collect::<Result<Vec<_>, _>>()?;
    // Zero disarms a timer, and the kernel is left to refuse what is not a time.
    let Some(deadline @ [0..=i64::MAX, 0..1_000_000_000]) =
        words.last_chunk_mut().filter(|deadline| **deadline != [0, 0])
    else {
        return Ok(None);
    };
    *deadline = shift(*deadline, -offset);
    let copy = call.stack_pointer.wrapping_sub(SCRATCH_DEPTH);
    write(thread, copy, &words).map(|()| Some((index, copy)))
}

/// The argument that points to a time on the wall clock, and how many words it points to. The time is the last two.
fn deadline_argument(thread: Pid, call: &Call) -> Option<(usize, u64)> {
    let [first, second, _, _, fifth, _] = call.arguments.map(int);
    let clock_in = |file: String, start: &str, label: &str| {
        let text = fs::read_to_string(format!("/proc/{thread}/{file}")).ok()?;
        text.split_once(start)?.1.split_once(label)?.1.split_whitespace().next()?.parse().ok()
    };
    let (clock, argument) = match call.number.cast_signed() {
        // This one's timeout is a duration.
        libc::SYS_futex if second & FUTEX_COMMAND == libc::FUTEX_WAIT => return None,
        libc::SYS_futex => (libc::CLOCK_REALTIME, (3, 2)),
        libc::SYS_futex_waitv => (fifth, (3, 2)),
        libc::SYS_clock_nanosleep => (first, (2, 2)),
        libc::SYS_timerfd_settime => (clock_in(format!("fdinfo/{first}"), "", "clockid:")?, (2, 4)),
        libc::SYS_timer_settime => {
            (clock_in("timers".into(), &format!("ID: {first}\nsignal"), "ClockID:")?, (2, 4))
        }
        libc::SYS_mq_timedsend | libc::SYS_mq_timedreceive => (libc::CLOCK_REALTIME, (4, 2)),
        _ => return None,
    };
    WALL_CLOCKS.contains(&clock).then_some(argument)
}

/// Adds `offset` to seconds and nanoseconds. A time before 1970 would be refused, so it becomes the earliest valid one.
fn shift([seconds, nanos]: [i64; 2], offset: i64) -> [i64; 2] {
    let total = (i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos) + i128::from(offset)).max(1);
    [total / NANOS_PER_SECOND, total % NANOS_PER_SECOND].map(|part| part.try_into().unwrap_or(i64::MAX))
}

fn write(thread: Pid, address: u64, words: &[i64]) -> Result<(), Errno> {
    (0..)
        .zip(words)
        .try_for_each(|(index, &word)| ptrace::write_word(thread, address.wrapping_add(8 * index), word))
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "the kernel reads only the low half of an `int` argument"
)]
fn int(argument: u64) -> i32 {
    argument as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shifted_time_is_always_valid() {
        assert_eq!(shift([10, 100], -200), [9, 999_999_900]);
        assert_eq!(shift([10, 0], -11_000_000_000), [0, 1]);
        assert_eq!(shift([i64::MAX, 0], 1_000_000_000), [i64::MAX, 0]);
    }
}
