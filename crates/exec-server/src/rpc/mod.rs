//! The protocol's envelope, errors and basic values.

mod data;
mod error;
mod message;
mod outbox;
mod path;
#[cfg(test)]
mod properties;

use serde::Serialize;

pub(crate) use self::data::{Data, Encoded, encode};
pub(crate) use self::error::{Error, Result};
pub(crate) use self::message::{Id, MAX_MESSAGE_BYTES, Message, Request};
pub(crate) use self::outbox::{Outbox, Queue};
pub(crate) use self::path::{Location, uri};

/// The result `{}`.
#[derive(Serialize)]
pub(crate) struct Done {}
