//! Runs the commands in the manual's shell blocks and workflow as they are written, in a copy of `examples`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use super::Page;
use crate::support::{Project, Run, Tester, repository};

/// What a command needs. One that [`SETTINGS`] does not name runs in `examples/notes`.
#[derive(Clone, Copy)]
enum Setting {
    /// This folder of the copy.
    In(&'static str),
    /// The real checkout.
    Checkout,
    RunningStack,
    /// A store that no other test uses.
    OwnStore,
    /// Ports that nothing else on the machine has taken.
    OwnNetwork,
    /// It goes on once it has printed this.
    Server(&'static str),
    /// More than we have here. The test with this name runs it, or its like.
    Tested(&'static str),
    /// It is what runs this test.
    Running,
}

const INSTALLED: Setting = Setting::Tested("release::the_archive_has_all_that_goes_with_the_binary");

/// By how a command starts. The first that fits counts.
const SETTINGS: &[(&str, Setting)] = &[
    ("sandtest -C examples/", Setting::In(".")),
    ("sandtest init", Setting::In("examples/django")),
    ("sandtest request", Setting::RunningStack),
    ("sandtest prune", Setting::OwnStore),
    ("sandtest up --publish", Setting::OwnNetwork),
    ("sandtest exec-server", Setting::Server("ws://127.0.0.1:")),
    ("python3 bench/run.py --quick", Setting::Checkout),
    ("sandtest doctor --backend microvm", Setting::Tested("microvm::failures::doctor_says_what_is_missing")),
    (
        "sandtest test --backend microvm",
        Setting::Tested("microvm::stacks::notes_passes_on_the_guests_kernel"),
    ),
    (
        "CODEX_EXEC_SERVER_URL=",
        Setting::Tested("exec_server::acceptance::codex_exec_works_in_both_sandbox_modes"),
    ),
    ("kubectl apply", Setting::Tested("kubernetes::stacks::notes_passes")),
    ("sandtest test --backend kubernetes", Setting::Tested("kubernetes::stacks::notes_passes")),
    ("cargo install", Setting::Tested("release::an_installation_from_git_runs_the_example")),
    ("packaging/archive", Setting::Tested("release::the_static_archive_runs_the_example")),
    ("sudo apt install qemu", Setting::Tested("microvm::the_behaviour_suite_passes")),
    ("SANDTEST_SOAK_CYCLES=", Setting::Tested("soak::no_fault_hangs_leaks_poisons_a_cache_or_passes")),
    ("sudo sysctl", Setting::Tested("doctor::the_workflows_step_is_what_it_advises_on_ubuntu")),
    ("systemd-run ", Setting::Tested("desktop::limits_hold_in_a_scope_and_only_warn_in_a_terminal")),
    ("sudo tar", INSTALLED),
    ("sudo cp /usr/local/share/sandtest/", INSTALLED),
    ("sudo apparmor_parser", INSTALLED),
    ("python3 bench/run.py", Setting::Tested("bench::every_row_gives_a_result")),
    ("cargo test", Setting::Running),
];

/// What the manual supposes of a project beyond what the example has. The suite covers line 12.
const SUITE: &str =
    "[suites.pytest]\nrun = 'pytest --junitxml /tmp/junit.xml'\njunit = '/tmp/junit.xml'\ntimeout = '5m'\n\n";
const PYTEST: &str = "\
import os, urllib.request
def test_health():
    assert urllib.request.urlopen(os.environ['APP_URL'] + '/healthz').status == 200
";

/// The commands that a reader would type from a block.
pub(super) fn commands(language: &str, block: &str) -> Vec<String> {
    let command = |line: &str| match language {
        "sh" => Some(line.to_owned()),
        "console" => line.strip_prefix("$ ").map(str::to_owned),
        "yaml" if block.contains("runs-on:") => line.trim().strip_prefix("- run: ").map(str::to_owned),
        _ => None,
    };
    block.replace("\\\n", "").lines().filter_map(command).collect()
}

/// The name of the test that runs `line` in place of the manual's tests, if there is one.
pub(super) fn tested_by(line: &str) -> Option<&'static str> {
    match SETTINGS.iter().find(|(start, _)| line.starts_with(start)) {
        Some((_, Setting::Tested(name))) => Some(*name),
        _ => None,
    }
}

struct Reader {
    copy: Project,
    notes: PathBuf,
}

impl Reader {
    fn new() -> Self {
        let copy = Project::new(&[]);
        for name in ["notes", "django", "express"] {
            copy.add_folder(&repository().join("examples").join(name), &Path::new("examples").join(name));
        }
        let file = "examples/notes/sandtest.toml";
        let config = copy.read(file).replace(r#""uv"]"#, r#""uv", "pytest"]"#);
        copy.write(file, config.replace("[postgres]", &format!("{SUITE}[postgres]")));
        copy.write("examples/notes/tests/test_health.py", PYTEST);
        fs::create_dir(copy.beside("bin")).unwrap();
        std::os::unix::fs::symlink(Tester::Caller.binary(copy.path()), copy.beside("bin/sandtest")).unwrap();
        Self { notes: copy.path().join("examples/notes"), copy }
    }

    /// Makes `shell` run `line`, and then be it.
    fn typing(&self, mut shell: Command, line: &str) -> Command {
        let path = format!("{}:{}", self.copy.beside("bin").display(), std::env::var("PATH").unwrap());
        // Set last, since a wrapper that changed it would cause another set-up.
        shell.args(["-c", &format!("PATH=$1; exec {line}"), "sh", &path]).current_dir(&self.notes);
        shell
    }

    fn shell(&self, line: &str) -> Command {
        self.typing(self.copy.program("sh"), line)
    }

    fn follow(&self, line: &str, tests: &str) {
        let setting = SETTINGS.iter().find(|(start, _)| line.starts_with(start));
        let mut command = self.shell(line);
        let outcome = match setting.map(|(_, setting)| *setting) {
            None => command.run(),
            Some(Setting::In(folder)) => command.current_dir(self.copy.path().join(folder)).run(),
            Some(Setting::Checkout) => {
                command.current_dir(repository()).env("PYTHONDONTWRITEBYTECODE", "1").run()
            }
            Some(Setting::OwnStore) => command.env("SANDTEST_HOME", self.copy.beside("store")).run(),
            Some(Setting::RunningStack) => {
                self.shell("sandtest up").run().succeeds();
                command.run()
            }
            Some(Setting::OwnNetwork) => {
                self.shell("sandtest down").run();
                self.typing(self.copy.offline("sh"), line).run()
            }
            Some(Setting::Server(greeting)) => {
                let mut server = command.start();
                server.wait_for_text(greeting);
                server.signal(Signal::TERM);
                server.finish().exits(143);
                return;
            }
            Some(Setting::Tested(name)) => {
                return assert!(tests.contains(&format!("\n{name}: test")), "{name} is gone");
            }
            Some(Setting::Running) => return,
        };
        assert_eq!(outcome.code, 0, "{line}\n{}{}", outcome.stdout, outcome.stderr);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.shell("sandtest down").run();
    }
}

#[test]
#[ignore = "tier: manual"]
fn they_succeed() {
    let tests = Command::new(std::env::current_exe().unwrap()).arg("--list").run().succeeds().stdout;
    let (reader, pages) = (Reader::new(), Page::all());
    let lines: Vec<_> =
        pages.iter().flat_map(Page::blocks).flat_map(|(language, block)| commands(language, block)).collect();
    for (start, _) in SETTINGS {
        assert!(lines.iter().any(|line| line.starts_with(start)), "the manual no longer has `{start}`");
    }
    // `walkthrough` runs the tutorial and the guides. Here we only check that the tests they rely on exist.
    for line in lines.iter().filter(|line| tested_by(line).is_some()) {
        reader.follow(line, &tests);
    }
    let other_pages = pages.iter().filter(|page| !page.is_walkthrough());
    let mut followed = HashSet::new();
    let lines: Vec<_> =
        other_pages.flat_map(Page::blocks).flat_map(|(language, block)| commands(language, block)).collect();
    for line in &lines {
        let words = line.split(" #").next().unwrap().trim();
        // A test run leaves nothing for the next command, so once is enough.
        if followed.insert(words) || !words.starts_with("sandtest test") {
            reader.follow(line, &tests);
        }
    }
}
