//! `sandtest mcp` and `sandtest skill`.

mod checks;
mod client;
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
use crate::support::{Project, Run, Tester};

const STAND_IN: &str = "microsandbox/python";

/// A project with a store of its own, whose sandboxes go when it does.
struct Home(Project);

impl Home {
    fn new(files: &[(&str, &str)]) -> Self {
        Self::of(Tester::Caller, files)
    }

    fn of(tester: Tester, files: &[(&str, &str)]) -> Self {
        Self(Project::of(tester, files).with_own_home())
    }
}

impl std::ops::Deref for Home {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.0
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.sandtest(&["down", "--all"]);
    }
}

/// Removes one sandbox from the shared store, however its test ends.
struct Leftover<'a>(&'a Project, String);

impl Drop for Leftover<'_> {
    fn drop(&mut self) {
        self.0.sandtest(&["down", "--name", &self.1]);
    }
}

/// Puts our stand-in for microsandbox's image in the store, so that its name works offline.
fn pull_stand_in(project: &Project) {
    let registry = Registry::start();
    registry.add(STAND_IN, Fixture::PythonUser);
    let mut pull = project.command(&["run", "--bare", "--no-cache", "--image", STAND_IN, "--", "id", "-u"]);
    pull.env("SANDTEST_REGISTRY_MIRROR", registry.host()).run().prints("1000\n");
}
