//! From `sandtest.toml` to a running stack.
//!
//! A [`Plan`] says what to start, and a [`Stack`] is the handle on what was started. A throwaway
//! stack lives in the process that made it. A long-lived one lives in a keeper ([`keep`]), has a
//! [`Name`] and a [`Record`], and can be [stopped](stop), resumed and [removed](remove).

mod api;
mod caches;
mod catalog;
mod copy;
pub mod doctor;
mod engine;
mod error;
mod handle;
mod keeper;
mod log;
mod model;
mod name;
mod network;
mod plan;
mod pod;
mod project;
mod protocol;
mod publish;
mod resolved;
mod services;
mod setup;
mod snapshot;
mod sources;
mod state_file;
mod task;
mod volume;
mod wait;

pub use caches::prune;
pub use copy::{copy_in, copy_out};
pub use error::{Error, NotReady, Reported, Result};
pub use handle::{Lease, Stack};
pub use keeper::{Ending, KEEPER_NAME, Record, Status, Up, Urgency, keep, remove, stop};
pub use model::{
    Cursors, Info, LogCursor, LogLine, LogPage, LogQuery, NETWORK, POSTGRES, Published, Reset, ResetOutcome,
    Restarted, ServiceExit, Variables,
};
pub use name::Name;
pub use plan::{ExtraMount, MountSource, Options, Plan};
pub use sandtest_postgres::SeedReuse;
pub use sandtest_postgres::trace as database;
pub use snapshot::Snapshot;
pub use sources::Sources;
pub use volume::Volume;
