//! The `sandbox` field of a request: the [`Policy`] as the client sends it, its [`Rules`] for the current
//! files, and the [`Confinement`] that enforces them. A policy that cannot be enforced is refused.

mod confinement;
mod placeholders;
mod request;
mod rules;

pub(crate) use self::confinement::{Confinement, Purpose};
pub(crate) use self::placeholders::Placeholders;
pub(crate) use self::request::{Access, Policy};
pub(crate) use self::rules::{Rules, resolve};
use crate::rpc::Error;

fn unenforceable(reason: impl std::fmt::Display) -> Error {
    Error::refused(format_args!("cannot enforce the sandbox policy: {reason}"))
}
