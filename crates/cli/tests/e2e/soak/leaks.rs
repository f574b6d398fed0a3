//! What is left once no cycle runs.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::fault::{Process, settles};
use super::site::{Site, Sites};
use crate::support::{Run, Tester};

const CGROUP: &str = "SANDTEST_SOAK_CGROUP";

/// A cgroup beneath the test's own, in which sandtest makes those of the soak's sandboxes and no others.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// `None` on cgroup v2, where sandtest makes none unless it is alone in its own, and without root.
    pub fn create() -> Option<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap();
        let (_, own) = membership.lines().find_map(|line| line.split_once(":pids:"))?;
        let folder = PathBuf::from(format!("/sys/fs/cgroup/pids{own}/soak-{}", std::process::id()));
        fs::create_dir(&folder).ok()?;
        Tester::Ordinary.own(&folder);
        Some(Self(folder))
    }

    pub fn variable(&self) -> (&str, &Path) {
        (CGROUP, &self.0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        settles(|| folders_in(&self.0).iter().chain([&self.0]).all(|folder| fs::remove_dir(folder).is_ok()));
    }
}

/// How things stand before the first cycle.
pub struct Baseline {
    processes: Vec<Process>,
    mounts: Vec<String>,
    cgroup: Option<PathBuf>,
}

impl Baseline {
    /// Also moves this process into the soak's [`Cgroup`].
    pub fn take() -> Self {
        let cgroup = std::env::var_os(CGROUP).map(PathBuf::from);
        match &cgroup {
            Some(cgroup) => fs::write(cgroup.join("cgroup.procs"), "0").unwrap(),
            None => println!("no cgroup of version 1 can be made here, so none is looked for"),
        }
        Self { processes: Process::all(), mounts: mount_points(), cgroup }
    }

    /// Names all that is here now and should not be. It leaves the stores empty.
    pub fn leaks(&self, sites: &Sites) -> Vec<String> {
        let mut leaks = Vec::new();
        let mut expect_none = |what: &str, find: &dyn Fn() -> Vec<String>| {
            if !settles(|| find().is_empty()) {
                leaks.push(format!("{what} leaked: {:#?}", find()));
            }
        };
        let processes = || shown(Process::all().iter().filter(|it| !self.processes.contains(it)));
        expect_none("processes", &processes);
        expect_none("mounts", &|| shown(mount_points().iter().skip(self.mounts.len())));
        for site in sites.all() {
            expect_none("locks", &|| locks_on(&site.store()));
            // What a killed run left behind goes at the next.
            for command in ["up", "down"] {
                site.sandtest(&site.plain_project()).arg(command).run().succeeds();
            }
            assert!(
                site.store().join("cache/v1/entries").exists(),
                "the checks below look in the wrong place"
            );
            expect_none("files", &|| shown(strays(&site)));
            site.sandtest(&site.plain_project()).arg("prune").run().succeeds();
            let entries = WalkDir::new(site.store().join("cache/v1/entries")).min_depth(2).max_depth(2);
            let entries = shown(entries.into_iter().flatten());
            expect_none("cache entries", &|| entries.clone());
            // This counts files that have no name any more, but that a mount or a descriptor still holds.
            let used = || rustix::fs::statvfs(site.store()).map(|disk| disk.f_blocks - disk.f_bfree).unwrap();
            expect_none("blocks of disk", &|| shown(Some(used()).filter(|&blocks| blocks > 0)));
        }
        expect_none("cgroups", &|| shown(self.cgroup.iter().flat_map(|cgroup| folders_in(cgroup))));
        leaks
    }
}

/// Files of sandtest's making outside its cache entries.
fn strays(site: &Site) -> Vec<PathBuf> {
    let must_be_empty = ["store/cache/v1/scratch", "store/state/sandboxes", "home", "tmp"];
    let left = must_be_empty.iter().flat_map(|name| fs::read_dir(site.folder.join(name))).flatten();
    let written_to_projects = folders_in(&site.folder).into_iter().map(|project| project.join("built"));
    left.map(|entry| entry.unwrap().path()).chain(written_to_projects.filter(|path| path.exists())).collect()
}

fn locks_on(disk: &Path) -> Vec<String> {
    let device = rustix::fs::stat(disk).unwrap().st_dev;
    let device = format!(" {:02x}:{:02x}:", rustix::fs::major(device), rustix::fs::minor(device));
    shown(fs::read_to_string("/proc/locks").unwrap().lines().filter(|lock| lock.contains(&device)))
}

fn mount_points() -> Vec<String> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    mounts.lines().filter_map(|line| Some(line.split(' ').nth(4)?.to_owned())).collect()
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_dir()).collect()
}

fn shown(things: impl IntoIterator<Item = impl std::fmt::Debug>) -> Vec<String> {
    things.into_iter().map(|thing| format!("{thing:?}")).collect()
}
