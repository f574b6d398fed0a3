//! The commands in `migrations` and `seed`, which the stack runs for a resource.

use std::path::PathBuf;

use async_trait::async_trait;
use parking_lot::Mutex;
use sandtest_sandbox::Access;
use sandtest_spec::config::SetupStep;
use sandtest_store::Key;
use serde::{Deserialize, Serialize};

/// An error from [`Commands`], which a resource passes on unchanged.
pub type CommandError = Box<dyn std::error::Error + Send + Sync>;

/// What a cached command read from the project.
///
/// It is known only after the run, so it is stored with the command's result and cannot be in its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dependencies {
    /// Each path that it used.
    pub paths: Vec<Dependency>,
    /// A hash of the files that the command's `inputs` add.
    pub inputs: Key,
    /// Whether any of it changed under the running command, which makes the result good for that run only.
    pub was_disturbed: bool,
}

/// One path that a command used.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dependency {
    /// Relative to the project's root, unless it is in a git folder elsewhere.
    pub path: PathBuf,
    /// How much of it the command looked at.
    pub access: Access,
    /// A hash of what the command found.
    pub state: Key,
}

/// Runs the commands in `migrations` and `seed`, which need the project's view.
#[async_trait]
pub trait Commands: Send + Sync {
    /// A hash of all that a migration command's result depends on besides the project's files: its own keys,
    /// the environment, the image and the set-up layers.
    async fn key(&self, command: &SetupStep) -> Result<Key, CommandError>;

    /// Runs it to its end, in the sandbox that the server was started in.
    async fn run(&self, command: &SetupStep) -> Result<(), CommandError>;

    /// Runs a migration command, and returns what it read. That is `None` if there is no project to read.
    async fn run_observed(&self, command: &SetupStep) -> Result<Option<Dependencies>, CommandError> {
        self.run(command).await.map(|()| None)
    }

    /// One line that says why the command has to run again, if what it read has changed.
    async fn change(
        &self,
        _command: &SetupStep,
        _read: Dependencies,
    ) -> Result<Option<String>, CommandError> {
        Ok(None)
    }
}

/// [`Commands`] for a resource whose configuration has none.
#[derive(Clone, Copy, Debug)]
pub struct NoCommands;

#[async_trait]
impl Commands for NoCommands {
    async fn key(&self, command: &SetupStep) -> Result<Key, CommandError> {
        Err(format!("there is no project to run `{}` in", command.run).into())
    }

    async fn run(&self, command: &SetupStep) -> Result<(), CommandError> {
        self.key(command).await.map(drop)
    }
}

/// Observes each command that it runs.
pub struct Observing<'a> {
    commands: &'a dyn Commands,
    dependencies: Mutex<Vec<Option<Dependencies>>>,
}

impl<'a> Observing<'a> {
    /// Runs the commands with `commands`.
    pub fn new(commands: &'a dyn Commands) -> Self {
        Self { commands, dependencies: Mutex::default() }
    }

    /// What each command read, in their order.
    pub fn into_dependencies(self) -> Vec<Option<Dependencies>> {
        self.dependencies.into_inner()
    }
}

#[async_trait]
impl Commands for Observing<'_> {
    async fn key(&self, command: &SetupStep) -> Result<Key, CommandError> {
        self.commands.key(command).await
    }

    async fn run(&self, command: &SetupStep) -> Result<(), CommandError> {
        let dependencies = self.commands.run_observed(command).await?;
        self.dependencies.lock().push(dependencies);
        Ok(())
    }
}
