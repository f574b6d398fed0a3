//! The files that a connection holds open, by the ids that its client chose.

use std::collections::HashMap;
use std::sync::Arc;

use sandtest_sandbox::Blocks;
use tokio::sync::Mutex;

use crate::rpc::{Error, Result};

const MAX_HANDLES: usize = 128;
const MAX_ID_BYTES: usize = 32;

/// A handle's file. The slot is locked while the file is being opened, and is empty after a failed open or a
/// close.
type Slot = Arc<Mutex<Option<Blocks>>>;

#[derive(Default)]
pub(crate) struct Handles(parking_lot::Mutex<HashMap<String, Slot>>);

impl Handles {
    pub fn reserve(&self, id: &str) -> Result<Slot> {
        let mut slots = self.0.lock();
        if id.len() > MAX_ID_BYTES {
            Err(Error::refused(format_args!("a handle's id may have at most {MAX_ID_BYTES} bytes")))
        } else if slots.contains_key(id) {
            Err(Error::refused(format_args!("the handle {id:?} is open already")))
        } else if slots.len() == MAX_HANDLES {
            Err(Error::refused(format_args!("{MAX_HANDLES} handles are open; close one first")))
        } else {
            Ok(slots.entry(id.to_owned()).or_default().clone())
        }
    }

    /// Frees the id of a handle whose file could not be opened.
    pub fn release(&self, slot: &Slot) {
        self.0.lock().retain(|_, other| !Arc::ptr_eq(other, slot));
    }

    /// Frees `id` and returns its slot, which is empty if there was no such handle.
    pub fn remove(&self, id: &str) -> Slot {
        self.0.lock().remove(id).unwrap_or_default()
    }

    pub async fn with<T>(&self, id: &str, work: impl AsyncFnOnce(&mut Blocks) -> Result<T>) -> Result<T> {
        let slot = self.0.lock().get(id).cloned().unwrap_or_default();
        let mut file = slot.lock().await;
        work(file.as_mut().ok_or_else(|| Error::not_found(format_args!("the handle {id:?} is not open")))?)
            .await
    }
}
