//! The commands in `migrations` and `seed`, which the stack runs for us.

use futures_util::future::BoxFuture;
use sandtest_spec::config::SetupStep;
use sandtest_store::Key;

/// An error from [`Commands`], which comes back unchanged as [`Error::Command`](crate::Error::Command).
pub type CommandError = Box<dyn std::error::Error + Send + Sync>;

/// What a migration command read from the project, in a form that only its [`Commands`] knows.
pub type Dependencies = serde_json::Value;

/// Runs the commands in `migrations` and `seed`, which need the project's view.
pub trait Commands: Send + Sync {
    /// Stands for all that the command's result depends on besides the project's files: its own keys,
    /// the environment, the image and the set-up layers. Asked for migrations only.
    fn key<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<Key, CommandError>>;

    /// Runs it to its end, in the sandbox that the server was started in.
    fn run<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<(), CommandError>>;

    /// Runs a migration command, and returns what it read. By default there is no project to read.
    fn run_observed<'a>(
        &'a self,
        command: &'a SetupStep,
    ) -> BoxFuture<'a, Result<Dependencies, CommandError>> {
        Box::pin(async { self.run(command).await.map(|()| Dependencies::Null) })
    }

    /// One line that says why the command has to run again, if what it read has changed.
    fn change<'a>(
        &'a self,
        _command: &'a SetupStep,
        _read: Dependencies,
    ) -> BoxFuture<'a, Result<Option<String>, CommandError>> {
        Box::pin(async { Ok(None) })
    }
}
