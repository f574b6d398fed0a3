//! What the sandbox's processes have used, from `/proc`.

use std::fs;
use std::time::Duration;

use rustix::process::Pid;
use sandtest_wire::agent::{Context, Fault, Usage};

use crate::process::all_pids;

pub(crate) fn measure() -> Result<Usage, Fault> {
    let mut usage = Usage::default();
    let mut ticks = 0;
    // The agent counts too: what ended processes used was added to whoever reaped them.
    for pid in all_pids()?.iter().map(|pid| pid.as_raw_nonzero().get()).chain([1]) {
        // A process may end while we look.
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let stat = read("stat");
        let after_name = stat.rsplit_once(')').map_or("", |(_, rest)| rest);
        ticks += after_name
            .split_whitespace()
            .skip(11)
            .take(4)
            .filter_map(|time| time.parse::<u64>().ok())
            .sum::<u64>();
        usage.memory_bytes += number_after("Pss:", &read("smaps_rollup")) << 10;
        let io = read("io");
        usage.disk_read_bytes += number_after("read_bytes:", &io);
        usage.disk_write_bytes += number_after("write_bytes:", &io);
        usage.processes += u32::from(pid != 1);
    }
    usage.cpu = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
    usage.network_bytes =
        number_after("lo:", &fs::read_to_string("/proc/net/dev").context("read /proc/net/dev")?);
    Ok(usage)
}

/// With `counts_traced`, a thread that waits for its tracer is computing too.
pub(crate) fn is_computing(counts_traced: bool) -> Result<bool, Fault> {
    let mut states = all_pids()?.into_iter().flat_map(threads_of).filter_map(state_of);
    Ok(states.any(|state| matches!(state, b'R' | b'D') || (counts_traced && state == b't')))
}

/// A process that has ended has none.
pub(crate) fn threads_of(pid: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// The letter of a thread's state, unless it is gone.
pub(crate) fn state_of(thread: Pid) -> Option<u8> {
    let stat = fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    stat.rsplit(|&byte| byte == b')').next()?.get(1).copied()
}

/// The first number on the line that starts with `label`, or 0.
pub(crate) fn number_after(label: &str, text: &str) -> u64 {
    let rest = text.lines().find_map(|line| line.trim_start().strip_prefix(label));
    rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
