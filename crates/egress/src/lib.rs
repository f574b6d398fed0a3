//! The world outside a sandbox: policy, stubs, recordings, secrets and mail.
//!
//! This crate knows nothing of sandboxes. It is handed each connection that leaves one, with the name that was
//! asked for, and then stubs, replays, forwards or refuses it and writes that in a journal.

mod call;
mod connection;
mod destination;
mod egress;
mod files;
mod guest;
mod journal;
mod llm;
mod mail;
mod opening;
mod pending;
mod policy;
mod recording;
mod secrets;
mod stubs;
#[cfg(test)]
mod tests;
mod tls;
mod web;

pub use call::{Call, Outcome, Request};
pub use destination::Destination;
pub use egress::Egress;
pub use journal::{Cursor, Journal, Page};
pub use mail::Message;
pub use policy::{Policy, Reach, SetupAccess};
pub use recording::{RecordingError, Take, save_recordings};
pub use secrets::Secret;
pub use tls::{File, Tree, Trust, TrustError};
