use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// No account has this id, as with a user who comes from a directory service.
const ORDINARY_ID: u32 = 61234;

/// Who runs sandtest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tester {
    /// Whoever runs the tests.
    Caller,
    /// A user who is not root: the caller, unless that is root.
    Ordinary,
}

impl Tester {
    /// Root and an ordinary user. Without root, it is the caller alone and counts as a skip.
    pub fn both() -> Vec<Self> {
        if Self::Caller.uid() == 0 {
            return vec![Self::Caller, Self::Ordinary];
        }
        super::skip("the half of this test that runs as root");
        vec![Self::Caller]
    }

    pub fn uid(self) -> u32 {
        match rustix::process::geteuid().as_raw() {
            0 if self == Self::Ordinary => ORDINARY_ID,
            own => own,
        }
    }

    fn is_someone_else(self) -> bool {
        self.uid() != Self::Caller.uid()
    }

    /// A folder of this user's that outlives the test run. `SANDTEST_TEST_CACHE` says where.
    pub fn shared_home(self) -> PathBuf {
        let parent = std::env::var_os("SANDTEST_TEST_CACHE").map_or("/var/tmp".into(), PathBuf::from);
        let home = parent.join(format!("sandtest-tests-{}", self.uid()));
        if !home.exists() {
            fs::create_dir_all(&home).unwrap();
            fs::set_permissions(&home, Permissions::from_mode(0o700)).unwrap();
        }
        // Programs are run from here, and anybody can make a folder in /var/tmp.
        let owner = home.symlink_metadata().unwrap().uid();
        assert!([self.uid(), Self::Caller.uid()].contains(&owner), "{} is another user's", home.display());
        if self.is_someone_else() {
            lchown(&home, Some(self.uid()), Some(self.uid())).unwrap();
        }
        home
    }

    /// Gives this user a file, or a folder with all that it holds.
    pub fn own(self, path: &Path) {
        if self.is_someone_else() {
            for entry in walkdir::WalkDir::new(path) {
                lchown(entry.unwrap().path(), Some(self.uid()), Some(self.uid())).unwrap();
            }
        }
    }

    /// Makes `command` run as this user, with `home` if that is someone else.
    pub fn adopt(self, command: &mut Command, home: &Path) {
        if self.is_someone_else() {
            command
                .uid(self.uid())
                .gid(self.uid())
                .env("HOME", home)
                .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
    }

    /// The built binary or `SANDTEST_TEST_BINARY`, or a copy in `folder` for a user who may not be able to reach it.
    pub fn binary(self, folder: &Path) -> PathBuf {
        let built = std::env::var_os("SANDTEST_TEST_BINARY");
        let built = built.map_or(env!("CARGO_BIN_EXE_sandtest").into(), PathBuf::from);
        // An installed launcher works only where it is.
        if !self.is_someone_else() || built.with_file_name("../libexec/sandtest-linux").exists() {
            return built;
        }
        let copy = folder.join("sandtest");
        if fs::hard_link(&built, &copy).is_err() {
            // In another process: a file that any fork of ours holds open for writing cannot be run.
            assert!(Command::new("cp").args([&built, &copy]).status().unwrap().success());
        }
        copy
    }
}
