//! What the commands on a long-lived stack share.

use std::path::Path;

use sandtest_stack::{Code, Name, Stack};
use sandtest_store::{Progress, Store};

use crate::advice::advice;
use crate::failure::Failure;
use crate::output;

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct Named {
    /// Which stack; by default, this project's
    #[arg(long)]
    name: Option<Name>,
}

impl Named {
    pub(crate) fn name(&self, cwd: &Path) -> sandtest_stack::Result<Name> {
        self.name.clone().map_or_else(|| Name::for_project(cwd), Ok)
    }

    pub(crate) fn is_given(&self) -> bool {
        self.name.is_some()
    }

    /// Connects to the stack, which must be running.
    pub(crate) async fn attach(&self, cwd: &Path) -> Result<Stack, Failure> {
        Ok(Stack::attach(&self.name(cwd)?, &Store::open()?).await?)
    }

    /// Connects, and waits for any test run to end before `change` is made.
    pub(crate) async fn change<T>(
        &self,
        cwd: &Path,
        change: impl AsyncFnOnce(&Stack) -> sandtest_stack::Result<T>,
    ) -> Result<T, Failure> {
        let stack = self.attach(cwd).await?;
        let _lease = stack.lease(&Progress::stderr()).await?;
        if let Some(change) = stack.outdated().await? {
            output::warning(Code::Outdated(change.clone()).explain(change, advice));
        }
        Ok(change(&stack).await?)
    }
}
