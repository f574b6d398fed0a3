//! A resource whose whole state is a data folder: MySQL, MongoDB, the object store and RabbitMQ.
//!
//! A [`Driver`] says how one kind of server is run and asked. This crate does the rest: it downloads the server,
//! caches its initialised and migrated data, resets it by starting it again on that data, and keeps the data and
//! snapshots of a long-lived stack.

mod cache;
mod download;
mod driver;
mod error;
mod installation;
mod kept;
mod launch;
mod resource;
mod running;
mod saved;

pub use self::download::download;
pub use self::driver::{Driver, Kind, LogLine, Script, Site, SqlTracer, Step};
pub use self::error::{Error, Result};
pub use self::installation::factory;
