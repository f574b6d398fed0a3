//! Starts an agent in a Kubernetes pod.
//!
//! An init container receives the agent, which then runs as the first process of the sandbox's
//! image. Its stream goes over the exec API. No type of `kube` leaves this crate.

mod cluster;
mod error;
mod exec;
mod liveness;
mod pod;
mod pod_config;
mod prune;
mod status;
#[cfg(test)]
mod tests;
mod upload;

pub use error::Error;
pub use liveness::HEARTBEAT;
pub use pod::{Pod, settle};
pub use pod_config::{Medium, OWN_FOLDER, PodConfig, Volume};
pub use prune::prune;
