//! A sandbox's outbound traffic: policy, stubs, recordings, secrets and mail.
//!
//! This crate does not depend on sandboxes. It receives each outbound connection with the host name that the
//! client asked for. It then stubs, replays, forwards or refuses the connection, and writes the outcome to a
//! journal.

mod body;
mod call;
mod client_stream;
mod connection;
mod destination;
mod dispatch;
mod egress;
mod files;
mod fork;
mod journal;
mod llm;
mod local;
mod mail;
mod oidc;
mod open;
mod pending;
mod policy;
mod protocol;
mod recording;
mod request;
mod secrets;
mod state;
mod stub_response;
mod stubs;
#[cfg(test)]
mod tests;
mod tls;
mod web;

pub use call::{Call, Outcome};
pub use destination::Destination;
pub use egress::Egress;
pub use fork::SaveError;
pub use journal::{Cursor, Journal, Page};
pub use llm::OLLAMA_PORT;
pub use local::LocalServer;
pub use mail::Message;
pub use oidc::sign_token;
pub use policy::{Policy, Reach, SetupAccess};
pub use recording::{RawExchange, RecordingError, save_recordings};
pub use request::Request;
pub use secrets::Secret;
pub use tls::{File, Tree, Trust, TrustError, authority_certificate, authority_key, inherit_authority_key};
