//! The container's limits, as cgroup v2 or v1 shows them.

use std::path::{Path, PathBuf};

use sandtest_wire::agent::pod::CgroupLimits;

const ROOT: &str = "/sys/fs/cgroup";
/// v1 writes "no limit" as a number close to the largest.
const UNLIMITED: u64 = 1 << 60;

pub(super) fn ceilings() -> CgroupLimits {
    read_ceilings(Path::new(ROOT))
}

/// The file with an `oom_kill` count, if memory is limited.
pub(super) fn oom_events() -> Option<PathBuf> {
    ceilings().memory?;
    ["memory.events", "memory/memory.oom_control"]
        .map(|name| Path::new(ROOT).join(name))
        .into_iter()
        .find(|file| file.exists())
}

fn read_ceilings(root: &Path) -> CgroupLimits {
    let number = |file: &str, column: usize| {
        std::fs::read_to_string(root.join(file)).ok()?.split_whitespace().nth(column)?.parse::<u64>().ok()
    };
    let memory = number("memory.max", 0).or_else(|| number("memory/memory.limit_in_bytes", 0));
    let quota = number("cpu.max", 0).or_else(|| number("cpu/cpu.cfs_quota_us", 0));
    let period = number("cpu.max", 1).or_else(|| number("cpu/cpu.cfs_period_us", 0));
    CgroupLimits {
        memory: memory.filter(|&bytes| bytes < UNLIMITED),
        millicores: quota
            .zip(period)
            .and_then(|(quota, period)| quota.checked_mul(1000)?.checked_div(period)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(files: &[(&str, &str)]) -> (Option<u64>, Option<u64>) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(name), text).unwrap();
        }
        let CgroupLimits { memory, millicores } = read_ceilings(root.path());
        (memory, millicores)
    }

    #[test]
    fn both_versions_are_read_with_and_without_limits() {
        assert_eq!(of(&[("memory.max", "4096\n"), ("cpu.max", "50000 100000\n")]), (Some(4096), Some(500)));
        assert_eq!(of(&[("memory.max", "max\n"), ("cpu.max", "max 100000\n")]), (None, None));
        let v1 = |memory, quota| {
            let period = ("cpu/cpu.cfs_period_us", "100000\n");
            of(&[("memory/memory.limit_in_bytes", memory), ("cpu/cpu.cfs_quota_us", quota), period])
        };
        assert_eq!(v1("4096\n", "200000\n"), (Some(4096), Some(2000)));
        assert_eq!(v1("9223372036854771712\n", "-1\n"), (None, None));
    }
}
