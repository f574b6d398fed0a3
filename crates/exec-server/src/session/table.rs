//! A session's processes, by the ids that its client chose.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Process;
use crate::rpc::{Error, Result};

/// A closed process stays readable for this long, unless `KEPT_PROCESSES` others have closed since.
const KEPT_FOR: Duration = Duration::from_secs(80);
const KEPT_PROCESSES: usize = 256;

#[derive(Default)]
pub(crate) struct ProcessTable(Mutex<Rows>);

#[derive(Default)]
struct Rows {
    by_id: HashMap<String, Arc<Process>>,
    closed: VecDeque<(Instant, String)>,
}

impl ProcessTable {
    pub fn get(&self, id: &str) -> Option<Arc<Process>> {
        self.0.lock().by_id.get(id).cloned()
    }

    /// Takes `id` for a process that is about to start.
    pub fn reserve(&self, id: &str) -> Result<Arc<Process>> {
        let Rows { by_id, closed } = &mut *self.0.lock();
        let expired = closed.partition_point(|(since, _)| since.elapsed() > KEPT_FOR);
        for (_, old) in closed.drain(..expired.max(closed.len().saturating_sub(KEPT_PROCESSES))) {
            by_id.remove(&old);
        }
        match by_id.entry(id.to_owned()) {
            Entry::Occupied(_) => Err(Error::refused(format_args!("the process id {id:?} is taken"))),
            Entry::Vacant(free) => Ok(free.insert(Arc::default()).clone()),
        }
    }

    /// Frees the id of a process that did not start.
    pub fn release(&self, id: &str) {
        self.0.lock().by_id.remove(id);
    }

    /// Marks a process as closed, so that a later `reserve` can evict it.
    pub fn retire(&self, id: String) {
        self.0.lock().closed.push_back((Instant::now(), id));
    }
}
