//! From `sandtest.toml` to a running stack.
//!
//! A [`Plan`] says what to start, and a [`Stack`] is the handle on what was started. A throwaway stack lives
//! in the process that made it. A long-lived stack lives in a background process, its keeper ([`keep`]). It
//! has a [`Name`] and a [`Record`], and can be [stopped](stop), resumed and [removed](remove).

mod api;
mod caches;
mod capabilities;
mod catalog;
mod change;
mod code;
mod config_file;
mod copy;
mod engine;
mod error;
mod handle;
mod inputs;
mod keeper;
mod keeper_client;
mod log;
mod model;
mod name;
mod naming;
mod network;
mod plan;
mod preload;
mod project;
mod protocol;
mod publish;
mod record;
mod resolved;
mod resources;
mod routes;
mod services;
mod setup;
mod snapshot;
mod sources;
mod staleness;
mod state_dir;
mod state_file;
mod stored;
mod task;
pub mod trace;
mod volume;
mod wait;
mod write_layers;

pub use caches::prune;
pub use change::{Change, Mismatch};
pub use code::{Advice, Code};
pub use copy::{copy_in, copy_out};
pub use error::{Error, NotReady, Reported, Result};
pub use handle::{FrozenStack, Lease, ProcessSnapshot, Stack, UpOutcome};
pub use inputs::Inputs;
pub use keeper::{KEEPER_NAME, StopMode, Up, WarmFolder, WarmListener, keep, remove, stop};
pub use model::{
    Cursors, Fault, Info, LogCursor, LogLine, LogPage, LogQuery, NETWORK, Published, Reset, ResetOutcome,
    Restarted, ServiceExit, Variables,
};
pub use name::{InvalidName, Name};
pub use plan::{ExtraMount, MountSource, Options, Plan};
pub use preload::Preloads;
pub use record::{Ending, Record, Status};
pub use routes::Routes;
pub use sandtest_resource::SeedReuse;
pub use setup::step_title;
pub use snapshot::Snapshot;
pub use sources::Sources;
pub use trace::TraceQuery;
pub use volume::Volume;
