//! Inputs that are too large, and files as people save them.

mod downloads;
mod files;
mod json;
mod messages;
mod saved;
mod traffic;

use std::fs::File;

use crate::support::{Outcome, Project, Run};

const TESTS: &str = "tests/a.sandtest.yaml";

/// Runs a script in which `sandtest` is killed if it takes 768 MiB, or a minute of a processor's time.
#[track_caller]
fn capped(project: &Project, script: &str) -> Outcome {
    let script = format!(r#"sandtest() (ulimit -d 786432; ulimit -t 60; exec "$SANDTEST" "$@"); {script}"#);
    project.program("sh").args(["-c", &script]).run()
}

/// Writes a file of zeros that takes no room.
fn write_hole(project: &Project, name: &str, bytes: u64) {
    project.write(name, "");
    File::create(project.path().join(name)).unwrap().set_len(bytes).unwrap();
}
