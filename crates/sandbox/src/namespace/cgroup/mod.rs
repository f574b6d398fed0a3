//! Limits through cgroups, version 1 or 2, made only beneath our own.

mod delegation;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::process::Pid;
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::Context;

use self::delegation::{OWN_LEAF, delegate};
use crate::image::host::{self, HostMount};
use crate::{Fault, Limit, LimitKind, Limits};

const PREFIX: &str = "sandtest-";
const CPU_PERIOD: Duration = Duration::from_millis(100);

/// The cgroups of one sandbox, removed when dropped.
#[derive(Debug, Default)]
pub(crate) struct Cgroups {
    /// Each is locked while in use, so that a later run can tell which ones were abandoned.
    folders: Vec<(PathBuf, File)>,
    limits: Vec<Limit>,
    oom_events: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    One,
    Two,
}

impl Cgroups {
    pub(crate) fn create(limits: &Limits) -> Self {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("{PREFIX}{}-{}", std::process::id(), CREATED.fetch_add(1, Ordering::Relaxed));
        let quota = |cpus: f64| format!("{:.0}", (cpus * CPU_PERIOD.as_secs_f64() * 1e6).clamp(1e3, 1e12));
        let wanted = [
            (LimitKind::Memory, "memory", limits.memory.map(|bytes| bytes.to_string())),
            (LimitKind::Cpus, "cpu", limits.cpus.map(quota)),
            (LimitKind::Processes, "pids", limits.processes.map(|count| count.to_string())),
        ];
        let mut cgroups = Self::default();
        for (kind, controller, value) in wanted {
            if let Some(value) = value {
                let outcome = cgroups.limit(&name, kind, controller, &value);
                cgroups
                    .limits
                    .push(Limit { kind, not_in_force: outcome.err().map(|fault| fault.to_string()) });
            }
        }
        cgroups
    }

    fn limit(&mut self, name: &str, kind: LimitKind, controller: &str, value: &str) -> Result<(), Fault> {
        let membership = fs::read_to_string("/proc/self/cgroup").context("read /proc/self/cgroup")?;
        let (version, parent) = own_cgroup(controller, &membership, &host::mounts()?).ok_or_else(|| {
            Fault::new(format_args!("find the {controller} cgroup controller"), "it is not mounted")
        })?;
        if version == Version::Two {
            delegate(&parent, controller)?;
        }
        let folder = parent.join(name);
        if !self.folders.iter().any(|(made, _)| *made == folder) {
            self.folders.push((folder.clone(), create_locked(&parent, &folder)?));
        }
        let (file, swap) = match (kind, version) {
            (LimitKind::Memory, Version::One) => {
                ("memory.limit_in_bytes", Some(("memory.memsw.limit_in_bytes", value)))
            }
            (LimitKind::Memory, Version::Two) => ("memory.max", Some(("memory.swap.max", "0"))),
            (LimitKind::Cpus, Version::One) => ("cpu.cfs_quota_us", None),
            (LimitKind::Cpus, Version::Two) => ("cpu.max", None),
            (LimitKind::Processes, _) => ("pids.max", None),
        };
        write(&folder.join(file), value)?;
        if let Some((file, value)) = swap.filter(|(file, _)| folder.join(file).exists()) {
            write(&folder.join(file), value)?;
        }
        if kind == LimitKind::Memory {
            let events = if version == Version::One { "memory.oom_control" } else { "memory.events" };
            self.oom_events = Some(folder.join(events));
        }
        Ok(())
    }

    pub(crate) fn add_process(&self, process: Pid) -> Result<(), Fault> {
        let process = process.as_raw_nonzero().to_string();
        self.folders.iter().try_for_each(|(folder, _)| write(&folder.join("cgroup.procs"), &process))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    pub(crate) fn limits(&self) -> &[Limit] {
        &self.limits
    }

    pub(super) fn oom_events(&self) -> Option<PathBuf> {
        self.oom_events.clone()
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for (folder, _) in &self.folders {
            // One that is still busy is removed by the next run.
            fs::remove_dir(folder).log_ignored();
        }
    }
}

/// The memory that this process's cgroup, and each one above it, still allows. `None` if none has a limit.
pub(crate) fn memory_allowance() -> Option<u64> {
    let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
    let (version, own) = own_cgroup("memory", &membership, &host::mounts().ok()?)?;
    let (limit, usage, cached) = match version {
        Version::One => ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file "),
        Version::Two => ("memory.max", "memory.current", "inactive_file "),
    };
    let allowance = |group: &Path| {
        let number = |file, label| crate::machine::number_after(&group.join(file), label);
        let used = number(usage, "")?.saturating_sub(number("memory.stat", cached)?);
        Some(number(limit, "")?.saturating_sub(used))
    };
    own.ancestors().filter_map(allowance).min()
}

/// Where this process's cgroup for `controller` is.
fn own_cgroup(controller: &str, membership: &str, mounts: &[HostMount]) -> Option<(Version, PathBuf)> {
    let lists = |list: &str| list.split(',').any(|name| name == controller);
    let rows = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (version, path) = match rows.clone().find(|(controllers, _)| lists(controllers)) {
        Some((_, path)) => (Version::One, path),
        None => (Version::Two, rows.clone().find(|(controllers, _)| controllers.is_empty())?.1),
    };
    let path = Path::new(path.strip_suffix(OWN_LEAF).unwrap_or(path));
    let mut hierarchies = mounts.iter().filter(|mount| match version {
        Version::One => mount.file_system == "cgroup" && lists(&mount.options),
        Version::Two => mount.file_system == "cgroup2",
    });
    hierarchies.find_map(|mount| Some((version, mount.point.join(path.strip_prefix(&mount.root).ok()?))))
}

/// Creates a cgroup, after removing those beside it that killed runs left behind.
fn create_locked(parent: &Path, folder: &Path) -> Result<File, Fault> {
    let create = || {
        let parent_lock = File::open(parent)?;
        parent_lock.lock()?;
        for stray in fs::read_dir(parent)?.flatten() {
            if stray.file_name().to_string_lossy().starts_with(PREFIX)
                && File::open(stray.path()).is_ok_and(|stray| stray.try_lock().is_ok())
            {
                // Its last processes may still be dying; then a later run gets it.
                fs::remove_dir(stray.path()).log_ignored();
            }
        }
        fs::create_dir(folder)?;
        let held = File::open(folder)?;
        held.lock().map(|()| held)
    };
    create().context(format_args!("create a cgroup in {}", parent.display()))
}

fn write(file: &Path, value: &str) -> Result<(), Fault> {
    fs::write(file, value).context(format_args!("write {value} to {}", file.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_our_own_cgroup_in_either_version() {
        let mount = |root: &str, point: &str, file_system: &str, options: &str| HostMount {
            root: root.into(),
            point: point.into(),
            file_system: file_system.into(),
            options: options.into(),
        };
        let mounts = [
            mount("/", "/cg/cpuset", "cgroup", "rw,cpuset"),
            mount("/pod", "/cg/cpu", "cgroup", "rw,cpu,cpuacct"),
            mount("/", "/cg/unified", "cgroup2", "rw"),
        ];
        let membership = "3:cpuset:/other\n2:cpu,cpuacct:/pod/job\n0::/user/app.scope/sandtest.self\n";
        let own = |controller| own_cgroup(controller, membership, &mounts);
        assert_eq!(own("cpu"), Some((Version::One, "/cg/cpu/job".into())));
        assert_eq!(own("memory"), Some((Version::Two, "/cg/unified/user/app.scope".into())));
        assert_eq!(own_cgroup("memory", membership, &mounts[..2]), None);
    }
}
