//! Ends an abandoned statement before it can commit.

use sandtest_stack::Stack;
use tokio_postgres::types::Type;

use super::Error;

/// A guard that terminates a session's Postgres server process when it is dropped.
///
/// A cancel request would not do: it is lost on a statement that has not begun, and SQL can catch it.
pub(super) struct TerminateGuard {
    /// `None` once the guard is disarmed.
    stack: Option<Stack>,
    pid: i32,
}

impl TerminateGuard {
    pub fn new(stack: &Stack, pid: i32) -> Self {
        Self { stack: Some(stack.clone()), pid }
    }

    /// Disarms the guard. The process then ends with its connection.
    pub fn disarm(mut self) {
        self.stack = None;
    }
}

impl Drop for TerminateGuard {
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
