//! From `sandtest.toml` to a running stack.
//!
//! A [`Plan`] says what to start, and a [`Stack`] is the handle on what was started. A throwaway
//! stack lives in the process that made it. A long-lived one lives in a keeper ([`keep`]), has a
//! [`Name`] and a [`Record`], and can be [stopped](stop), resumed and [removed](remove).

mod api;
mod caches;
mod capabilities;
mod catalog;
mod code;
mod copy;
mod engine;
mod error;
mod handle;
mod keeper;
mod log;
mod model;
mod name;
mod network;
mod plan;
mod project;
mod protocol;
mod publish;
mod resolved;
mod resources;
mod services;
mod setup;
mod snapshot;
mod sources;
mod staleness;
mod state_file;
mod stored;
mod task;
pub mod trace;
mod volume;
mod wait;

pub use caches::prune;
pub use code::{Advice, Code};
pub use copy::{copy_in, copy_out};
pub use error::{Error, NotReady, Reported, Result};
pub use handle::{Lease, Stack, UpOutcome};
pub use keeper::{Ending, KEEPER_NAME, Record, Status, Up, Urgency, keep, remove, stop};
pub use model::{
    Cursors, Info, LogCursor, LogLine, LogPage, LogQuery, NETWORK, Published, Reset, ResetOutcome, Restarted,
    ServiceExit, Variables,
};
pub use name::Name;
pub use plan::{ExtraMount, MountSource, Options, Plan};
pub use sandtest_resource::SeedReuse;
pub use snapshot::Snapshot;
pub use sources::Sources;
pub use staleness::{Change, Mismatch};
pub use trace::TraceQuery;
pub use volume::Volume;
