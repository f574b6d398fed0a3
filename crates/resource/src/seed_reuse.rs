//! Whether later stacks of a run may start from a cached copy of the seed's result.

use std::sync::Arc;

use parking_lot::Mutex;
use sandtest_store::Key;

/// What the stacks of one run have learnt about their seeds. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct SeedReuse(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    worthwhile: Vec<Key>,
    is_refused: bool,
}

impl SeedReuse {
    /// Notes that the seed with this key was slow, and that the app asked for no data until it was in.
    pub fn approve(&self, seed: Key) {
        self.0.lock().worthwhile.push(seed);
    }

    /// Rules out every cached seed for the rest of the run.
    pub fn refuse(&self) {
        self.0.lock().is_refused = true;
    }

    /// Whether a cached copy of this seed may be used.
    pub fn allows(&self, seed: Key) -> bool {
        let state = self.0.lock();
        !state.is_refused && state.worthwhile.contains(&seed)
    }
}

impl PartialEq for SeedReuse {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
