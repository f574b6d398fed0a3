//! Stacks: how they start, what they cache, and the commands on long-lived ones.

mod database;
mod exploring;
mod faults;
mod git;
mod lifecycle;
mod logging;
mod options;
mod setup;
mod start;
mod testing;
mod up;
mod valkey;
mod working;
mod writes;

use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal};
use sandtest_stack::Name;
use serde_json::Value;

use crate::support::{Outcome, Project, Run, Running, Tester, marker, processes_with, wait_until};

/// Run with `-E`, Python uses the system's own bytecode and does not compile its library for each test.
const SERVER: &str = include_str!("server.py");
const WEB: &str = "[services.web]\nrun = 'exec python3 -Eu server.py'\nport = 8080\n";

/// A project, with short ways to drive its stacks.
struct Site {
    project: Project,
}

impl Site {
    /// With this `sandtest.toml` and a `SANDTEST_HOME` of its own.
    fn new(config: &str) -> Self {
        Self::of(Tester::Caller, config)
    }

    fn of(tester: Tester, config: &str) -> Self {
        Self { project: Project::of(tester, &[("sandtest.toml", config)]).with_own_home() }
    }

    /// For a test that needs a download.
    fn sharing_caches(tester: Tester, config: &str) -> Self {
        Self { project: Project::of(tester, &[("sandtest.toml", config)]) }
    }

    fn path(&self) -> &Path {
        self.project.path()
    }

    fn home(&self) -> &Path {
        self.project.home()
    }

    fn write(&self, name: &str, contents: &str) -> &Self {
        self.project.write(name, contents);
        self
    }

    fn read(&self, name: &str) -> String {
        self.project.read(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        self.project.command(arguments)
    }

    fn spawn(&self, arguments: &[&str]) -> Running {
        self.command(arguments).start_with(Stdio::piped())
    }

    #[track_caller]
    fn outcome(&self, arguments: &[&str]) -> Outcome {
        self.project.sandtest(arguments)
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    fn ok(&self, arguments: &[&str]) -> String {
        self.outcome(arguments).succeeds().stdout
    }

    /// The stderr of a command that must exit with `code`.
    #[track_caller]
    fn fails(&self, code: i32, arguments: &[&str]) -> String {
        self.outcome(arguments).exits(code).stderr
    }

    #[track_caller]
    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(arguments)).unwrap()
    }

    /// Runs a script in a throwaway stack.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.ok(&["run", "--", "sh", "-ec", script])
    }

    /// Runs a script in the long-lived stack.
    #[track_caller]
    fn exec(&self, script: &str) -> String {
        self.ok(&["exec", "--", "sh", "-ec", script])
    }

    /// What the service on port 8080 answers: the body, or else the status or `cut`.
    #[track_caller]
    fn get(&self, path: &str) -> String {
        const CLIENT: &str = "import sys, urllib.request as r\n\
            try: print(r.urlopen('http://localhost:8080' + sys.argv[1]).read().decode(), end='')\n\
            except OSError as error: print(getattr(error, 'code', 'cut'), end='')";
        self.ok(&["exec", "--", "python3", "-E", "-c", CLIENT, path])
    }

    fn listed(&self) -> Vec<Value> {
        serde_json::from_value(self.json(&["ls", "--json"])).unwrap()
    }

    fn name(&self) -> Name {
        self.project.name()
    }

    fn status(&self) -> Value {
        self.listed().into_iter().find(|stack| stack["name"] == self.name().as_str()).unwrap()["status"]
            .take()
    }

    fn signal_keeper(&self, signal: Signal) {
        let [keeper] = processes_with(&format!("sandtest-keeper\0{}\0", self.name())).try_into().unwrap();
        rustix::process::kill_process(Pid::from_raw(keeper.cast_signed()).unwrap(), signal).unwrap();
    }
}

fn is_running(marker: &str) -> bool {
    !processes_with(&format!("sleep\0{marker}\0")).is_empty()
}
