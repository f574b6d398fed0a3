//! Where the soak works: two stores, each with its user, its disk and its projects.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use rustix::mount::{MountFlags, mount, mount_remount};

use crate::support::{Run, Tester, repository};

/// So many cycles share a project. They race to build its caches, and meet what the others left in them.
const CYCLES_TO_A_PROJECT: u64 = 23;
const ROOM: &str = "size=2g,nr_inodes=1m";

pub struct Sites {
    /// Shared by all cycles at once.
    pub roomy: Site,
    /// For one cycle at a time, which may fill its disk.
    pub cramped: Mutex<Site>,
    /// How long each command took when it last ran in peace, which is the span to strike it in.
    pub durations: Mutex<HashMap<String, Duration>>,
}

impl Sites {
    /// The seed decides which store is root's.
    pub fn new(folder: &Path, seed: u64) -> Self {
        mount("soak", folder, "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
        let copy = folder.join("sandtest");
        fs::copy(Tester::Caller.binary(folder), &copy).unwrap();
        // Without real root, there is no other user to become.
        let has_users = fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295");
        let mut testers = [Tester::Caller, if has_users { Tester::Ordinary } else { Tester::Caller }];
        testers.rotate_left(usize::from(seed % 2 == 1));
        let site = |name, tester| Site::new(folder.join(name), copy.clone(), tester);
        Self {
            roomy: site("roomy", testers[0]),
            cramped: site("cramped", testers[1]).into(),
            durations: Mutex::default(),
        }
    }

    pub fn all(&self) -> [Site; 2] {
        [self.roomy.clone(), self.cramped.lock().unwrap().clone()]
    }
}

#[derive(Clone)]
pub struct Site {
    pub folder: PathBuf,
    binary: PathBuf,
    tester: Tester,
}

impl Site {
    fn new(folder: PathBuf, binary: PathBuf, tester: Tester) -> Self {
        let site = Self { folder, binary, tester };
        for name in ["store", "signals", "home", "tmp", "plain"] {
            fs::create_dir_all(site.folder.join(name)).unwrap();
        }
        fs::write(site.folder.join("plain/sandtest.toml"), "sandbox.processes = 100").unwrap();
        mount("soak", site.store(), "tmpfs", MountFlags::empty(), None).unwrap();
        site.free_disk();
        tester.own(&site.folder);
        site
    }

    /// Its `SANDTEST_HOME`.
    pub fn store(&self) -> PathBuf {
        self.folder.join("store")
    }

    /// A file through which a cycle and its app tell each other something.
    pub fn signal(&self, cycle: u64, what: &str) -> PathBuf {
        self.folder.join(format!("signals/{cycle}.{what}"))
    }

    /// A project with nothing in it but a limit, which takes a cgroup.
    pub fn plain_project(&self) -> PathBuf {
        self.folder.join("plain")
    }

    /// The project of a cycle. Its set-up and its migrations have keys that no other project's have.
    pub fn project(&self, cycle: u64) -> PathBuf {
        static WRITING: Mutex<()> = Mutex::new(());
        let _alone = WRITING.lock().unwrap();
        let generation = cycle / CYCLES_TO_A_PROJECT;
        let project = self.folder.join(format!("project-{generation}"));
        if !project.exists() {
            let fixture = repository().join("crates/cli/tests/fixtures/soak");
            Command::new("cp").arg("-r").args([&fixture, &project]).run().succeeds();
            fs::write(project.join("generation"), generation.to_string()).unwrap();
            fs::write(project.join("db/3_mark.sql"), format!("create table t{generation} ();")).unwrap();
            if generation % 2 == 1 {
                let config = fs::read_to_string(project.join("sandtest.toml")).unwrap();
                let limited = config.replace("[sandbox]", "[sandbox]\nprocesses = 100");
                fs::write(project.join("sandtest.toml"), limited).unwrap();
            }
            self.tester.own(&project);
        }
        project
    }

    pub fn sandtest(&self, project: &Path) -> Command {
        let (mut command, home) = (Command::new(&self.binary), self.folder.join("home"));
        command.current_dir(project).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &home);
        command.env("SANDTEST_HOME", self.store()).env("TMPDIR", self.folder.join("tmp"));
        self.tester.adopt(&mut command, &home);
        command
    }

    /// Leaves the store's disk with room for a little more, or for none: in bytes, or else in files.
    pub fn fill_disk(&self, dice: &mut fastrand::Rng) -> String {
        let (by_files, slack) = (dice.u8(..3) == 0, (1_u64 << dice.u8(..11)) - 1);
        loop {
            let disk = rustix::fs::statvfs(self.store()).unwrap();
            let limit = match by_files {
                true => format!("nr_inodes={}", disk.f_files - disk.f_ffree + 1 + slack / 8),
                // A limit of zero would mean none.
                false => format!("nr_blocks={}", (disk.f_blocks - disk.f_bfree + slack).max(1)),
            };
            match mount_remount(self.store(), MountFlags::empty(), &limit) {
                // It has grown past that meanwhile.
                Err(rustix::io::Errno::INVAL) => {}
                done => return done.map(|()| format!("filled the disk: {limit}, slack {slack}")).unwrap(),
            }
        }
    }

    pub fn free_disk(&self) {
        mount_remount(self.store(), MountFlags::empty(), ROOM).unwrap();
    }
}
