//! Ends a statement that nobody waits for any more, before it can commit.

use sandtest_stack::Stack;
use tokio_postgres::types::Type;

use super::Error;

/// The server process of a session. Dropping this terminates it.
///
/// A cancel request would not do: it is lost on a statement that has not begun, and SQL can catch it.
pub(super) struct Backend {
    /// `None` once it is dismissed.
    stack: Option<Stack>,
    pid: i32,
}

impl Backend {
    pub fn new(stack: &Stack, pid: i32) -> Self {
        Self { stack: Some(stack.clone()), pid }
    }

    /// Leaves the process to end with its connection.
    pub fn dismiss(mut self) {
        self.stack = None;
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        if let (Some(stack), Ok(runtime)) = (self.stack.take(), tokio::runtime::Handle::try_current()) {
            // Should this fail, the session's `statement_timeout` still holds.
            runtime.spawn(terminate(stack, self.pid));
        }
    }
}

async fn terminate(stack: Stack, pid: i32) -> Result<u64, Error> {
    let client = stack.database().await?;
    Ok(client.execute_typed("select pg_terminate_backend($1)", &[(&pid, Type::INT4)]).await?)
}
