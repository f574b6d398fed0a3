//! Messages and streams between the host and a sandbox.
//!
//! One byte stream carries many [`Stream`]s, each with its own back-pressure. A stream opens with a
//! request, gets a reply, and then carries whatever bytes that request calls for. [`agent`] lists the
//! requests that a sandbox's agent handles.

pub mod agent;
pub mod host;
mod join;
pub mod launcher;
mod message;
mod mux;
#[cfg(test)]
mod properties;
mod stream;

pub use join::{Abort, copy_both_ways, join};
pub use message::{MAX_MESSAGE_BYTES, receive, send};
pub use mux::{Client, Server};
pub use stream::{Reader, Stream, Writer};
