//! The commands in `migrations` and `seed`, which the stack runs for us.

use futures_util::future::BoxFuture;
use sandtest_spec::config::SetupStep;
use sandtest_store::Key;

/// An error from [`Commands`], which comes back unchanged as [`Error::Command`](crate::Error::Command).
pub type CommandError = Box<dyn std::error::Error + Send + Sync>;

/// Runs the commands in `migrations` and `seed`, which need the project's view.
pub trait Commands: Send + Sync {
    /// Stands for all that the command's result depends on: its own keys, its `inputs`, the
    /// environment, the image and the set-up layers. Asked for migrations only.
    fn key<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<Key, CommandError>>;

    /// Runs it to its end, in the sandbox that the server was started in.
    fn run<'a>(&'a self, command: &'a SetupStep) -> BoxFuture<'a, Result<(), CommandError>>;
}
