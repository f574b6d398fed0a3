//! What a stack needs from a resource: a server that holds the app's state, such as a database.
//!
//! A stack uses one in this order:
//!
//! 1. A [`Factory`] is made from the resource's table of configuration, before anything starts.
//! 2. [`Factory::start`] runs the server on migrated data, and gives a [`Resource`].
//! 3. Once the services are ready: [`Resource::seed`], then [`Resource::take_baseline`].
//! 4. Between tests: [`Resource::reset`]. If that returns [`QuickReset::NeedsRestore`], the stack stops its
//!    services, calls [`Resource::restore`], starts them again and repeats step 3. If any of that fails, it
//!    calls [`Resource::roll_back`].

mod commands;
mod error;
mod factory;
mod operations;
mod process;
mod resource;
mod saved;
mod seed_reuse;
pub mod sql_files;
pub mod trace;

pub use commands::{CommandError, Commands, Dependencies, Dependency, NoCommands, Observing};
pub use error::{Error, Result};
pub use factory::{Context, Factory, LogSink, Options};
pub use operations::{Operations, Record, blank_numbers};
pub use process::{Ended, ServerProcess};
pub use resource::{QuickReset, Resource, Sources};
pub use saved::{FirstExpiry, SavedResource};
pub use seed_reuse::SeedReuse;
