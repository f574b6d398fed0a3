//! Fetching manifests and blobs from a registry.

use std::path::Path;
use std::time::Duration;

use reqwest::StatusCode;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Fault;
use super::client::RegistryClient;
use super::digest::Digest;
use super::login::Login;
use super::manifest::{Descriptor, MAX_DOCUMENT_BYTES, MEDIA_TYPES};
use super::origin::verified;
use super::reference::{DOCKER_HUB, Reference, Version, is_registry, is_repository};
use crate::error::During;
use crate::network::setting;
use crate::{Bar, Progress};

/// A `host[:port][/prefix]` that serves Docker Hub's images in its place.
const MIRROR: &str = "SANDTEST_REGISTRY_MIRROR";
/// The pause before each retry.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
/// A registry that asks for a longer wait than this is not tried again.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// One repository of a registry.
pub(super) struct Registry(RegistryClient);

impl Registry {
    pub(super) async fn connect(reference: &Reference, progress: &Progress) -> Result<Self, Fault> {
        let mirror = if reference.registry == DOCKER_HUB { setting(MIRROR) } else { None };
        let (host, repository) = match &mirror {
            Some(mirror) => in_mirror(mirror, &reference.repository)?,
            None => (reference.registry.as_str(), reference.repository.clone()),
        };
        let client = RegistryClient::new(host, &repository, Login::find(host).await, progress).await?;
        retrying(|| client.open()).await?;
        Ok(Self(client))
    }

    /// What `version` points to, which may be an index.
    pub(super) async fn manifest(&self, version: &Version) -> Result<Vec<u8>, Fault> {
        let (name, asked_for) = match version {
            Version::Tag(tag) => (tag.as_str(), None),
            Version::Digest(digest) => (digest.as_str(), Some(digest)),
        };
        let (path, accepted) = (format!("manifests/{name}"), MEDIA_TYPES.join(", "));
        retrying(|| async {
            let response = self.0.get(&path, &[("accept", &accepted)]).await?;
            let header = response.headers().get("docker-content-digest").and_then(|it| it.to_str().ok());
            let announced = header.and_then(|text| Digest::try_from(text.to_owned()).ok());
            let manifest = self.0.body(response, "its manifest", MAX_DOCUMENT_BYTES).await?;
            match asked_for.or(announced.as_ref()) {
                Some(digest) => verified(manifest, digest),
                None => Ok(manifest),
            }
        })
        .await
    }

    pub(super) async fn manifest_by_digest(&self, digest: &Digest) -> Result<Vec<u8>, Fault> {
        self.manifest(&Version::Digest(digest.clone())).await
    }

    /// A small blob, not yet verified.
    pub(super) async fn read(&self, blob: &Descriptor) -> Result<Vec<u8>, Fault> {
        let bar = Progress::silent().bytes("", blob.size);
        let mut transfer =
            Transfer { blob, sink: Vec::new(), sink_name: Path::new("memory"), received: 0, bar: &bar };
        self.complete(&mut transfer).await?;
        Ok(transfer.sink)
    }

    /// Writes a blob, not yet verified, to `path`.
    pub(super) async fn download(&self, blob: &Descriptor, path: &Path, bar: &Bar) -> Result<(), Fault> {
        let file = tokio::fs::File::create(path).await.during("create", path)?;
        let mut transfer = Transfer {
            blob,
            sink: tokio::io::BufWriter::with_capacity(1 << 20, file),
            sink_name: path,
            received: 0,
            bar,
        };
        self.complete(&mut transfer).await?;
        Ok(transfer.sink.flush().await.during("write", path)?)
    }

    /// Resumes a cut transfer for as long as each attempt gets further.
    async fn complete(&self, transfer: &mut Transfer<'_, impl AsyncWrite + Unpin>) -> Result<(), Fault> {
        let mut pauses = PAUSES.iter();
        while transfer.received < transfer.blob.size {
            let before = transfer.received;
            let Err(fault) = self.attempt(transfer).await else { break };
            if transfer.received > before {
                pauses = PAUSES.iter();
            }
            pause_or_give_up(fault, pauses.next()).await?;
        }
        Ok(())
    }

    async fn attempt(&self, transfer: &mut Transfer<'_, impl AsyncWrite + Unpin>) -> Result<(), Fault> {
        let (path, rest) =
            (format!("blobs/{}", transfer.blob.digest), format!("bytes={}-", transfer.received));
        let range = (transfer.received > 0).then_some(("range", rest.as_str()));
        let mut response = self.0.get(&path, range.as_slice()).await?;
        let mut position =
            if response.status() == StatusCode::PARTIAL_CONTENT { transfer.received } else { 0 };
        while transfer.received < transfer.blob.size {
            let chunk = response.chunk().await.map_err(|error| self.0.lost(&error))?;
            let chunk =
                chunk.ok_or_else(|| self.0.lost(&std::io::Error::other("the download ended early")))?;
            transfer.accept(&chunk, position).await?;
            position += chunk.len() as u64;
        }
        Ok(())
    }
}

/// The mirror's host, and its name for `repository`. Harbor and ECR keep Docker Hub's under a prefix.
fn in_mirror<'a>(mirror: &'a str, repository: &str) -> Result<(&'a str, String), Fault> {
    let mirror = mirror.trim_end_matches('/');
    let (host, repository) = match mirror.split_once('/') {
        Some((host, prefix)) => (host, format!("{prefix}/{repository}")),
        None => (mirror, repository.to_owned()),
    };
    if !is_registry(host) || !is_repository(&repository) {
        return Err(Fault::Malformed(format!("{MIRROR} must be host[:port][/prefix], with no scheme")));
    }
    Ok((host, repository))
}

async fn retrying<T, F: Future<Output = Result<T, Fault>>>(request: impl Fn() -> F) -> Result<T, Fault> {
    let mut pauses = PAUSES.iter();
    loop {
        match request().await {
            Ok(value) => return Ok(value),
            Err(fault) => pause_or_give_up(fault, pauses.next()).await?,
        }
    }
}

async fn pause_or_give_up(fault: Fault, pause: Option<&Duration>) -> Result<(), Fault> {
    let pause = match (&fault, pause) {
        (Fault::Network { .. }, Some(pause)) => *pause,
        (Fault::Throttled { wait: Some(wait), .. }, Some(pause)) if *wait <= LONGEST_WAIT => *pause.max(wait),
        // Machines that share an address share its quota, so they must not all come back at once.
        (Fault::Throttled { wait: None, .. }, Some(pause)) => pause.mul_f64(10.0 + 5.0 * fastrand::f64()),
        _ => return Err(fault),
    };
    tokio::time::sleep(pause).await;
    Ok(())
}

struct Transfer<'a, W> {
    blob: &'a Descriptor,
    sink: W,
    sink_name: &'a Path,
    received: u64,
    bar: &'a Bar,
}

impl<W: AsyncWrite + Unpin> Transfer<'_, W> {
    /// Writes the part of a chunk at `position` that is new, since a server may respond to a range request
    /// with the whole blob.
    async fn accept(&mut self, chunk: &[u8], position: u64) -> Result<(), Fault> {
        if position + chunk.len() as u64 > self.blob.size {
            return Err(Fault::Damaged { digest: self.blob.digest.to_string() });
        }
        let known = usize::try_from(self.received - position).unwrap_or(usize::MAX);
        let new = chunk.get(known..).unwrap_or_default();
        self.sink.write_all(new).await.during("write", self.sink_name)?;
        self.received += new.len() as u64;
        self.bar.advance(new.len() as u64);
        Ok(())
    }
}
