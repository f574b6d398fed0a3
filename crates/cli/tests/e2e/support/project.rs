mod release;

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandtest_stack::Name;
use tempfile::TempDir;

use super::{Outcome, Run, Tester, repository};

/// A throwaway project folder, and the means to run sandtest in it.
///
/// However a test ends, the project's long-lived stack goes with it, as does every stack in a home of its own.
pub struct Project {
    outer: TempDir,
    path: PathBuf,
    tester: Tester,
    binary: PathBuf,
    home: PathBuf,
}

impl Project {
    /// The caller's project with these files.
    pub fn new(files: &[(&str, &str)]) -> Self {
        Self::of(Tester::Caller, files)
    }

    /// A project of `tester`'s with these files. Its path has a space and a letter outside ASCII.
    pub fn of(tester: Tester, files: &[(&str, &str)]) -> Self {
        let outer = tempfile::Builder::new().prefix("sandtest-").tempdir().unwrap();
        fs::set_permissions(&outer, Permissions::from_mode(0o755)).unwrap();
        let real = outer.path().canonicalize().unwrap();
        let path = real.join("my projé");
        for folder in [&path, &real.join("home")] {
            fs::create_dir(folder).unwrap();
        }
        tester.own(&real);
        let project = Self { binary: tester.binary(&real), home: tester.shared_home(), outer, path, tester };
        files.iter().for_each(|(name, contents)| project.write(name, contents));
        project
    }

    /// A copy of one of the repository's examples.
    pub fn example(tester: Tester, name: &str) -> Self {
        Self::copy(tester, &repository().join("examples").join(name))
    }

    /// A copy of a folder.
    pub fn copy(tester: Tester, folder: &Path) -> Self {
        let project = Self::of(tester, &[]);
        project.add_folder(folder, Path::new(""));
        project
    }

    /// Copies `folder` to `name`, without what Python may have left in it.
    pub fn add_folder(&self, folder: &Path, name: &Path) {
        let is_source = |entry: &walkdir::DirEntry| {
            ![".venv", "__pycache__"].iter().any(|name| entry.file_name() == *name)
        };
        for entry in walkdir::WalkDir::new(folder).into_iter().filter_entry(is_source).map(Result::unwrap) {
            if entry.file_type().is_file() {
                self.write(
                    name.join(entry.path().strip_prefix(folder).unwrap()),
                    fs::read(entry.path()).unwrap(),
                );
            }
        }
    }

    /// The same project with an empty `SANDTEST_HOME` of its own, in place of the shared one.
    pub fn with_own_home(mut self) -> Self {
        self.home = self.beside("store");
        self
    }

    /// What its long-lived stack is called, unless a test names it.
    pub fn name(&self) -> Name {
        Name::for_project(&self.path).unwrap()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its `SANDTEST_HOME`.
    pub fn home(&self) -> &Path {
        &self.home
    }

    /// A path outside the project that goes with it.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.outer.path().canonicalize().unwrap().join(name)
    }

    /// Writes a file, and the folders that lead to it.
    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.path.join(name);
        let outermost_new = path.ancestors().take_while(|ancestor| !ancestor.exists()).last();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        outermost_new.inspect(|new| self.tester.own(new));
    }

    /// Replaces the first `from` in a file, which must have one.
    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} has no `{from}`");
        self.write(name, text.replacen(from, to, 1));
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path.join(name)).unwrap()
    }

    /// Any program, run by the project's user in its folder, with `$SANDTEST` naming the binary.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.path).env("SANDTEST_HOME", &self.home).env("SANDTEST", &self.binary);
        command.env_remove("CLICOLOR_FORCE").env_remove("GITHUB_ACTIONS");
        self.tester.adopt(&mut command, &self.beside("home"));
        command
    }

    /// sandtest with these arguments, not yet started. See [`Run`].
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    /// The same for the first release.
    pub fn earlier_release(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(release::binary());
        command.args(arguments);
        command
    }

    /// Runs sandtest to its end.
    #[track_caller]
    pub fn sandtest(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).run()
    }

    /// Runs a shell script with `sandtest run`.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Outcome {
        self.sandtest(&["run", "--", "sh", "-c", script])
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        let stacks = self.home.join("state/sandboxes");
        let is_own = self.home != self.tester.shared_home();
        if is_own && stacks.read_dir().is_ok_and(|mut stacks| stacks.next().is_some()) {
            self.sandtest(&["down", "--all"]);
        } else if Name::for_project(&self.path).is_ok_and(|name| stacks.join(name.as_str()).exists()) {
            self.sandtest(&["down"]);
        }
    }
}
