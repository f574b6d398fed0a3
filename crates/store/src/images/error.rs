use std::path::PathBuf;
use std::time::Duration;

use crate::unpack;

/// An image that cannot be fetched or used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the image {image}: {fault}")]
pub struct Error {
    /// The image, as it was asked for.
    pub image: String,
    /// What is wrong.
    pub fault: Fault,
}

impl Error {
    /// Whether the image's name is at fault, rather than the image or the network.
    pub fn is_usage(&self) -> bool {
        matches!(self.fault, Fault::InvalidReference(_) | Fault::Unsuitable { .. } | Fault::NoSuchTag { .. })
    }
}

/// What is wrong with an image.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The text is not a reference.
    #[error("{0}; a reference looks like `python:3.13` or `ghcr.io/owner/name@sha256:…`")]
    InvalidReference(&'static str),
    /// A path is not the kind of folder that it was given as.
    #[error("{path} {reason}")]
    Unsuitable {
        /// The folder.
        path: PathBuf,
        /// What it is instead.
        reason: String,
    },
    /// A layout does not hold the tag, or holds several images and none was chosen.
    #[error("name one of the layout's tags, as in `oci:DIR:TAG`; it has: {}", list(.available))]
    NoSuchTag {
        /// Its tags.
        available: Vec<String>,
    },
    /// It is not in the store, and [`Pull::Never`](super::Pull::Never) was asked for.
    #[error("it has not been pulled, and pulling is turned off")]
    NotPulled,
    /// The registry does not know the name, tag or digest.
    #[error("{registry} does not have it; check the name and tag")]
    NotFound {
        /// The registry's host.
        registry: String,
    },
    /// The registry wants a login, or another one.
    #[error("{registry} denied access {login}; check the name, or run `docker login {registry}`")]
    Denied {
        /// The registry's host.
        registry: String,
        /// Which login was tried.
        login: String,
    },
    /// The registry could not be reached, or kept failing.
    #[error("cannot download from {registry}: {reason}; check the network, HTTPS_PROXY and SSL_CERT_FILE")]
    Network {
        /// The registry's host.
        registry: String,
        /// The last failure.
        reason: String,
    },
    /// The registry has had too many requests from here.
    #[error(
        "{registry} limits downloads: {reason}; try later, run `docker login {registry}`, or use a mirror"
    )]
    Throttled {
        /// The registry's host.
        registry: String,
        /// The status and message of its response.
        reason: String,
        /// How long it asked us to wait, if it said.
        wait: Option<Duration>,
    },
    /// It is not built for this machine.
    #[error("it is not built for {wanted}, only for: {}", list(.available))]
    WrongPlatform {
        /// This machine's platform.
        wanted: String,
        /// The image's.
        available: Vec<String>,
    },
    /// A blob is not what its digest promises.
    #[error("{digest} is damaged: its contents do not match that digest")]
    Damaged {
        /// The digest that was promised.
        digest: String,
    },
    /// It is not a container image that we can read.
    #[error("{0}")]
    Malformed(String),
    /// Its `USER` is not among its accounts.
    #[error("its USER is unknown: {0}")]
    User(#[from] super::UnknownAccount),
    /// A layer could not be unpacked.
    #[error("layer {digest}: {cause}")]
    Layer {
        /// The layer.
        digest: String,
        /// What went wrong.
        cause: unpack::Error,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] crate::Error),
}

impl Fault {
    pub(super) fn too_large(what: &str, limit: u64) -> Self {
        Self::Malformed(format!("{what} is larger than the limit of {}", bytesize::ByteSize(limit)))
    }
}

fn list(items: &[String]) -> String {
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}
