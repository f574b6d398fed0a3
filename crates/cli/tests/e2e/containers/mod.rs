//! sandtest inside real containers, started with the flags that `doctor` and the manual give.

mod launcher;
mod macos;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::engine::{Engine, Engines};
use crate::support::{Outcome, Project, Run, Tester, repository};

/// `docker run` or `podman run` of our image, in the project as the manual mounts it.
fn run_in(engines: &Engines, engine: Engine, project: &Project, flags: &[&str], line: &str) -> Outcome {
    let mut run = engines.command(engine, project.path());
    run.args(["run", "--rm", "--pull", "never", "--workdir", "/project", "--volume"]);
    run.arg(format!("{}:/project", project.path().display())).args(flags);
    run.args([engines.image(engine), "sh", "-ec", line]).run()
}

/// The flags in `doctor`'s advice, which the manual must give too.
fn advised(outcome: &Outcome) -> Vec<&str> {
    let line = outcome.stdout.lines().map(str::trim).find(|line| line.starts_with("--security-opt"));
    let line = line.unwrap_or_else(|| panic!("{outcome:?}"));
    assert!(manual().contains(line), "the manual lacks `{line}`");
    line.split(' ').collect()
}

fn manual() -> String {
    let page = fs::read_to_string(repository().join("docs/reference/containers.md")).unwrap();
    page.replace("\\\n", "").split_whitespace().collect::<Vec<_>>().join(" ")
}

fn own(path: &Path, owner: &str) {
    Command::new("chown").args(["-R", owner]).arg(path).run().succeeds();
}

/// Follows `doctor`'s advice, and then runs the example.
fn notes_passes(engine: Engine, tester: Tester, owner: &str) {
    let Some(engines) = Engines::shared() else { return };
    let project = Project::example(tester, "notes");
    own(project.path(), owner);
    let run = |flags: &[&str], line| run_in(&engines, engine, &project, flags, line);
    let refused = run(&[], "sandtest doctor --seccomp-profile > seccomp.json; sandtest doctor").exits(1);
    let flags = advised(&refused);
    let own_name =
        r#"sandtest doctor; sandtest run --bare -- sh -c 'echo >> seed.sql; getent ahostsv4 "$(hostname)"'"#;
    run(&flags, own_name).succeeds().says("store: /var/lib/sandtest/sandtest-0/").says("127.0.0.1");

    // The other tests' store saves the downloads that they have made.
    let home = project.home().display();
    let (volume, store) = (format!("--volume={home}:{home}"), format!("--env=SANDTEST_HOME={home}"));
    let proxy = format!("--env=HTTPS_PROXY={}", engines.proxy);
    let downloads = [&*volume, &store, &proxy, "--env=UV_NATIVE_TLS=1", "--network=host"];
    run(&[&flags[..], &downloads].concat(), "sandtest test").succeeds().says(" passed");
}

#[test]
#[ignore = "tier: containers"]
fn notes_passes_in_docker_as_root_on_another_users_project() {
    notes_passes(Engine::Docker, Tester::Caller, "1000:1000");
}

#[test]
#[ignore = "before a release"]
fn notes_passes_in_rootless_podman() {
    notes_passes(Engine::Podman, Tester::Ordinary, &format!("{0}:{0}", Tester::Ordinary.uid()));
}

#[test]
#[ignore = "tier: containers"]
fn the_dev_containers_options_let_an_ordinary_user_run_sandboxes() {
    let Some(engines) = Engines::shared() else { return };
    let project = Project::new(&[]);
    project.add_folder(&repository().join("deploy/container"), Path::new(".devcontainer"));
    own(project.path(), "1000:1000");
    let text = project.read(".devcontainer/devcontainer.json");
    let settings: Value = serde_json::from_str(&text.replace("${localWorkspaceFolder}", ".")).unwrap();
    let list = |key: &str| settings[key].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mounts = list("mounts").flat_map(|mount| ["--mount", mount]);
    let flags: Vec<_> = list("runArgs").chain(mounts).chain(["--user", "1000:1000"]).collect();
    let outcome =
        run_in(&engines, Engine::Docker, &project, &flags, settings["postCreateCommand"].as_str().unwrap());
    outcome.succeeds().says("store: /var/lib/sandtest/sandtest-1000/");
}

#[test]
#[ignore = "tier: containers"]
fn under_gvisor_doctor_says_so_and_offers_no_flags() {
    let Some(engines) = Engines::shared() else { return };
    let outcome = run_in(
        &engines,
        Engine::Docker,
        &Project::new(&[]),
        &["--runtime=runsc", "--network=none"],
        "sandtest doctor",
    );
    outcome.exits(1).says("this is gVisor").never_says("--security-opt");
}
