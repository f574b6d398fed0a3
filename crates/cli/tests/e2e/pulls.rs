//! Pulling from a real registry, and what faults leave in the store.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::images::{Fixture, PASSWORD, Registry, USER};
use crate::support::{Project, Run, Tester, wait_until};

fn new_project() -> Project {
    Project::of(Tester::Ordinary, &[("sandtest.toml", ""), ("greeting", "hello")]).with_own_home()
}

fn greet_in(project: &Project, image: &str) -> Command {
    let mut command = project.command(&["run", "--image", image, "--", "/bin/cat", "greeting"]);
    command.env("DOCKER_CONFIG", project.path());
    command
}

/// The folders in one of the store's.
fn stored(project: &Project, folder: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(project.home().join("cache/v1").join(folder)).into_iter().flatten();
    paths.map(Result::unwrap).filter(|path| path.file_type().unwrap().is_dir()).map(|it| it.path()).collect()
}

#[test]
fn a_pulled_image_needs_no_registry() {
    let (project, registry) = (new_project(), Registry::start());
    let by_tag = registry.add("tiny", Fixture::NoLibc);
    let by_digest = format!("{by_tag}@{}", Fixture::NoLibc.digest());
    for image in [&by_tag, &by_digest] {
        greet_in(&project, image).run().prints("hello").says("Looking up");
    }
    greet_in(&project, &format!("{by_tag}:other")).run().exits(125).says("does not have it");

    drop(registry);
    for image in [&by_tag, &by_digest] {
        greet_in(&project, image).run().prints("hello").never_says("Looking up");
    }
    greet_in(&project, &format!("{by_tag}:other")).run().exits(125).says("cannot download from 127.0.0.1");
}

#[test]
fn a_login_comes_from_dockers_configuration_or_its_helper() {
    let registry = Registry::with_login();
    let (host, image) = (registry.host(), registry.add("private", Fixture::NoLibc));
    let login = |password| json!({ "auths": { &host: { "auth": BASE64_STANDARD.encode(format!("{USER}:{password}")) } } });

    let project = new_project();
    greet_in(&project, &image).run().exits(125).says("without a login").says(&format!("docker login {host}"));
    project.write("config.json", login("wrong guess").to_string());
    greet_in(&project, &image).run().exits(125).says("to the user \"tester\"").never_says("wrong guess");
    project.write("config.json", login(PASSWORD).to_string());
    greet_in(&project, &image).run().prints("hello");

    let project = new_project();
    let answer = json!({ "Username": USER, "Secret": PASSWORD });
    project.write("helper", format!("#!/bin/sh\n[ \"$(cat)\" = {host} ] && echo '{answer}'"));
    project.program("install").args(["helper", "docker-credential-test"]).run().succeeds();
    project.write("config.json", json!({ "credsStore": "test" }).to_string());
    let path = format!("{}:/usr/bin:/bin", project.path().display());
    greet_in(&project, &image).env("PATH", path).run().prints("hello");
}

#[test]
fn pulls_at_once_download_once_and_images_share_layers() {
    let (project, registry) = (new_project(), Registry::start());
    let image = registry.add("python", Fixture::Python);
    let pulls = [(); 2].map(|()| greet_in(&project, &image).start());
    let outcomes = pulls.map(|pull| pull.finish().prints("hello"));
    assert_eq!(outcomes.iter().filter(|pull| pull.stderr.contains("Fetching")).count(), 1, "{outcomes:?}");

    let before = registry.sent();
    greet_in(&project, &registry.add("python-user", Fixture::PythonUser)).run().prints("hello");
    assert!(registry.sent() - before < 100_000, "{before} bytes, then {}", registry.sent());
    assert_eq!(stored(&project, "entries/layer").len(), 2);
}

#[test]
fn a_killed_pull_leaves_no_entry_and_its_files_go_at_the_next_run() {
    let (project, registry) = (new_project(), Registry::start());
    let image = registry.add("tiny", Fixture::NoLibc);
    registry.stall_after(200_000);
    let pull = greet_in(&project, &image).start();
    wait_until("a part of the layer", || registry.sent() > 200_000);
    drop(pull);
    assert!(stored(&project, "entries/layer").is_empty() && stored(&project, "entries/image").is_empty());
    assert!(!stored(&project, "scratch").is_empty());

    registry.stall_after(u64::MAX);
    greet_in(&project, &image).run().prints("hello");
    assert_eq!(stored(&project, "scratch"), [] as [PathBuf; 0]);
}

#[test]
fn a_full_disk_leaves_no_half_entry() {
    // The first size cuts the download short, and the second the unpacking.
    const SCRIPT: &str = r#"
        mkdir "$SANDTEST_HOME" && mount -t tmpfs none "$SANDTEST_HOME" || exit
        for size in 500k 2m 50m; do
            mount -t tmpfs -o remount,size=$size --options-source disable none "$SANDTEST_HOME" || exit
            "$SANDTEST" run --image "$1" -- /bin/cat greeting || echo "$?, $(find "$SANDTEST_HOME" -type f | wc -l) files"
        done"#;
    let (project, registry) = (new_project(), Registry::start());
    let mut full = project.program("unshare");
    full.args(["-Urm", "sh", "-c", SCRIPT, "sh", &registry.add("tiny", Fixture::NoLibc)]);
    let outcome =
        full.run().prints("125, 0 files\n125, 0 files\nhello").says("cannot write").says("cannot unpack");
    assert_eq!(outcome.stderr.matches("free some space").count(), 2, "{}", outcome.stderr);
}
