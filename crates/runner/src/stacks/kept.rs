//! The long-lived stacks of a run with `--keep`, of which only the first that failed stays.

use futures_util::future::join_all;
use parking_lot::Mutex;
use sandtest_stack::{Name, Stack};
use sandtest_store::{Progress, Store};

use crate::Result;

#[derive(Default)]
pub(super) struct KeptStacks {
    /// Those that were asked for, whether or not they came up.
    created: Mutex<Vec<Name>>,
    first_failed: Mutex<Option<Name>>,
}

impl KeptStacks {
    pub fn new_name(&self) -> Result<Name> {
        let name = Name::new(&format!("kept-{:08x}", fastrand::u32(..)))?;
        self.created.lock().push(name.clone());
        Ok(name)
    }

    pub fn record_failure(&self, stack: &Stack) {
        let first = &mut *self.first_failed.lock();
        if first.is_none() {
            first.clone_from(&stack.info().name);
        }
    }

    /// A throwaway stack has no `name`, and nothing to remove.
    pub async fn remove_unless_failed(&self, store: &Store, name: Option<Name>) -> Result<()> {
        let is_failed = name == *self.first_failed.lock();
        match name {
            Some(name) if !is_failed => remove(store, &name).await,
            _ => Ok(()),
        }
    }

    /// With `keep`, the first that failed stays, and its name is returned.
    pub async fn remove_all(&self, store: &Store, keep: bool) -> Result<Option<Name>> {
        let kept = if keep { self.first_failed.lock().clone() } else { None };
        let created = std::mem::take(&mut *self.created.lock());
        let others = created.iter().filter(|name| kept.as_ref() != Some(name));
        join_all(others.map(|name| remove(store, name))).await.into_iter().collect::<Result<()>>()?;
        Ok(kept)
    }
}

async fn remove(store: &Store, name: &Name) -> Result<()> {
    match sandtest_stack::remove(store, name, &Progress::silent()).await {
        // A start that failed, or an earlier call, has removed it already.
        Ok(()) | Err(sandtest_stack::Error::NotFound(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
