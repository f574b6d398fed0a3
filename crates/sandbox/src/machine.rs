//! What this machine has to spare for more sandboxes.

use std::fs;
use std::path::Path;
use std::time::Duration;

/// How many more bytes of memory this process and its sandboxes can take, if that can be told.
pub fn spare_memory() -> Option<u64> {
    let available = number_after(Path::new("/proc/meminfo"), "MemAvailable:")? << 10;
    Some(crate::namespace::memory_allowance().map_or(available, |allowed| allowed.min(available)))
}

/// The processor time that this process has used, without that of its sandboxes.
pub fn own_cpu() -> Option<Duration> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

/// The number that follows `label` at the start of a line of `file`.
pub(crate) fn number_after(file: &Path, label: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
