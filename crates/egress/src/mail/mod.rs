//! The mail catcher.

mod message;
mod parts;
mod smtp;

pub use self::message::Message;
pub(crate) use self::smtp::{Ending, Session};
