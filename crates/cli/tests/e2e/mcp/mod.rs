//! `sandtest mcp` and `sandtest skill`.

mod cancelling;
mod checks;
pub mod client;
mod commands;
mod official;
mod policy;
mod protocol;
mod sandboxes;
mod schemas;
mod stacks;
mod upgrade;
mod workflow;

use crate::support::images::{Fixture, Registry};
use crate::support::{Project, Run};

const STAND_IN: &str = "microsandbox/python";

/// Puts our stand-in for microsandbox's image in the store, so that its name works offline.
fn pull_stand_in(project: &Project) {
    let registry = Registry::start();
    registry.add(STAND_IN, Fixture::PythonUser);
    let mut pull = project.command(&["run", "--bare", "--no-cache", "--image", STAND_IN, "--", "id", "-u"]);
    pull.env("SANDTEST_REGISTRY_MIRROR", registry.host()).run().prints("1000\n");
}
