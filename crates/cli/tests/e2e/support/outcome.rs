use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::PATIENCE;

/// Ways to run a command that cannot hang a test.
pub trait Run {
    /// Starts it with `stdin`.
    fn start_with(&mut self, stdin: Stdio) -> Running;

    /// Starts it with empty input.
    fn start(&mut self) -> Running {
        self.start_with(Stdio::null())
    }

    /// Runs it to its end with empty input.
    #[track_caller]
    fn run(&mut self) -> Outcome {
        self.start().finish()
    }
}

impl Run for Command {
    fn start_with(&mut self, stdin: Stdio) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        self.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        Running { child: self.spawn().unwrap(), stdout, stderr }
    }
}

/// A process of the test's, killed when dropped.
pub struct Running {
    pub child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until it has printed `text` on either stream.
    #[track_caller]
    pub fn wait_for_text(&mut self, text: &str) {
        self.poll(text, |running, ended| {
            let printed = running.stdout().contains(text) || running.stderr().contains(text);
            assert!(
                printed || ended.is_none(),
                "it ended without `{text}`:\n{}{}",
                running.stdout(),
                running.stderr()
            );
            printed.then_some(())
        });
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let code = self.poll("its end", |_, ended| ended);
        Outcome { code, stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    fn poll<T>(&mut self, what: &str, found: impl Fn(&Self, Option<i32>) -> Option<T>) -> T {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let status = self.child.try_wait().unwrap();
            if let Some(value) =
                found(self, status.and_then(|status| status.code().or(status.signal().map(|signal| -signal))))
            {
                return value;
            }
            assert!(
                Instant::now() < deadline,
                "gave up waiting for {what}:\n{}{}",
                self.stdout(),
                self.stderr()
            );
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len().try_into().unwrap()];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// How a process ended. Its checks can be chained.
#[derive(Debug)]
pub struct Outcome {
    /// The exit code, or minus the signal that killed it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Checks that it succeeded with exactly this on stdout.
    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!((self.code, self.stdout.as_str()), (0, stdout), "\n{}", self.stderr);
        self
    }

    /// Checks that `text` is on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "expected `{text}` in:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.has(text), "did not expect `{text}` in:\n{}{}", self.stdout, self.stderr);
        self
    }

    fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}
