//! Fetching manifests and blobs from a registry.

use std::path::Path;
use std::time::Duration;

use futures_util::TryStreamExt;
use oci_client::client::{BlobResponse, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as ClientError, OciErrorCode};
use oci_client::{Client, RegistryOperation};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use url::{Host, Url};

use super::Fault;
use super::digest::Digest;
use super::login::Login;
use super::manifest::{Descriptor, MEDIA_TYPES};
use super::origin::verified;
use super::reference::{DOCKER_HUB, Reference, Version, is_registry};
use crate::error::During;
use crate::network::{self, setting, with_causes};
use crate::{Bar, Progress};

/// A `host[:port]` that serves Docker Hub's images in its place.
const MIRROR: &str = "SANDTEST_REGISTRY_MIRROR";
/// The pause before each retry.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// One repository of a registry.
pub(super) struct Registry {
    client: Client,
    host: String,
    repository: String,
    login: Login,
}

impl Registry {
    pub(super) async fn connect(reference: &Reference) -> Result<Self, Fault> {
        let host = match setting(MIRROR).filter(|_| reference.registry == DOCKER_HUB) {
            Some(mirror) if is_registry(&mirror) => mirror,
            Some(_) => return Err(Fault::Malformed(format!("{MIRROR} must be a host or host:port"))),
            None => reference.registry.clone(),
        };
        let mut registry = Self {
            client: client(&host, ClientProtocol::Https)?,
            login: Login::find(&host).await,
            repository: reference.repository.clone(),
            host,
        };
        // As with Docker, a registry on this machine may do without TLS.
        if is_loopback(&registry.host) && registry.log_in().await.is_err_and(|error| lacks_tls(&error)) {
            registry.client = client(&registry.host, ClientProtocol::Http)?;
        }
        registry.retrying(|| registry.log_in()).await?;
        Ok(registry)
    }

    async fn log_in(&self) -> Result<(), ClientError> {
        self.client.auth(&self.any_image(), &self.login.auth, RegistryOperation::Pull).await.map(drop)
    }

    /// What `version` points to, which may be an index.
    pub(super) async fn manifest(&self, version: &Version) -> Result<Vec<u8>, Fault> {
        let (host, repository) = (self.host.clone(), self.repository.clone());
        let image = match version {
            Version::Tag(tag) => oci_client::Reference::with_tag(host, repository, tag.clone()),
            Version::Digest(digest) => {
                oci_client::Reference::with_digest(host, repository, digest.to_string())
            }
        };
        let (manifest, _) =
            self.retrying(|| self.client.pull_manifest_raw(&image, &self.login.auth, MEDIA_TYPES)).await?;
        match version {
            Version::Tag(_) => Ok(manifest.into()),
            Version::Digest(digest) => verified(manifest.into(), digest),
        }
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
            let Err(error) = self.attempt(transfer).await? else { break };
            if transfer.received > before {
                pauses = PAUSES.iter();
            }
            self.pause_or_give_up(&error, pauses.next()).await?;
        }
        Ok(())
    }

    /// The inner error is the registry's and may pass; the outer one is ours.
    async fn attempt(
        &self,
        transfer: &mut Transfer<'_, impl AsyncWrite + Unpin>,
    ) -> Result<Result<(), ClientError>, Fault> {
        let (image, digest) = (self.any_image(), transfer.blob.digest.as_str());
        let response = match transfer.received {
            0 => self.client.pull_blob_stream(&image, digest).await.map(BlobResponse::Full),
            offset => self.client.pull_blob_stream_partial(&image, digest, offset, None).await,
        };
        let (mut body, mut position) = match response {
            Ok(BlobResponse::Full(body)) => (body.stream, 0),
            Ok(BlobResponse::Partial(body)) => (body.stream, transfer.received),
            Err(error) => return Ok(Err(error)),
        };
        while transfer.received < transfer.blob.size {
            match body.try_next().await {
                Ok(Some(chunk)) => {
                    transfer.accept(&chunk, position).await?;
                    position += chunk.len() as u64;
                }
                Ok(None) => return Ok(Err(std::io::Error::other("the download ended early").into())),
                Err(error) => return Ok(Err(error.into())),
            }
        }
        Ok(Ok(()))
    }

    async fn retrying<T, F>(&self, request: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, ClientError>>,
    {
        let mut pauses = PAUSES.iter();
        loop {
            match request().await {
                Ok(value) => return Ok(value),
                Err(error) => self.pause_or_give_up(&error, pauses.next()).await?,
            }
        }
    }

    async fn pause_or_give_up(&self, error: &ClientError, pause: Option<&Duration>) -> Result<(), Fault> {
        match (self.explain(error), pause) {
            (Fault::Network { .. }, Some(pause)) => {
                tokio::time::sleep(*pause).await;
                Ok(())
            }
            (fault, _) => Err(fault),
        }
    }

    fn explain(&self, error: &ClientError) -> Fault {
        let registry = self.host.clone();
        let code = match error {
            ClientError::RegistryError { envelope, .. } => envelope.errors.first().map(|error| &error.code),
            _ => None,
        };
        match (error, code) {
            (ClientError::ServerError { code: 404, .. }, _)
            | (_, Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::NotFound)) => {
                Fault::NotFound { registry }
            }
            (ClientError::UnauthorizedError { .. } | ClientError::AuthenticationFailure(_), _)
            | (ClientError::ServerError { code: 403, .. }, _)
            | (_, Some(OciErrorCode::Denied | OciErrorCode::Unauthorized)) => {
                Fault::Denied { registry, login: self.login.description.clone() }
            }
            (ClientError::DigestError(error), _) => {
                Fault::Malformed(format!("its manifest is damaged: {error}"))
            }
            // The body is often a whole web page.
            (ClientError::ServerError { code, .. }, _) => {
                Fault::Network { registry, reason: format!("status {code}") }
            }
            _ => Fault::Network { registry, reason: with_causes(error) },
        }
    }

    /// Logins and blobs belong to the repository, but the client wants an image's name.
    fn any_image(&self) -> oci_client::Reference {
        oci_client::Reference::with_tag(self.host.clone(), self.repository.clone(), "latest".to_owned())
    }
}

struct Transfer<'a, W> {
    blob: &'a Descriptor,
    sink: W,
    sink_name: &'a Path,
    received: u64,
    bar: &'a Bar,
}

impl<W: AsyncWrite + Unpin> Transfer<'_, W> {
    /// Takes what is new in a chunk that starts at `position`: a server may answer a request for
    /// the rest with the whole.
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

fn client(host: &str, protocol: ClientProtocol) -> Result<Client, Fault> {
    network::choose_tls_provider();
    let either_case = |name: &str| setting(name).or_else(|| setting(&name.to_lowercase()));
    let proxy = |name| either_case(name).or_else(|| either_case("ALL_PROXY"));
    let config = ClientConfig {
        protocol,
        user_agent: network::USER_AGENT,
        connect_timeout: Some(network::CONNECT_TIMEOUT),
        read_timeout: Some(network::READ_TIMEOUT),
        https_proxy: proxy("HTTPS_PROXY"),
        http_proxy: proxy("HTTP_PROXY"),
        // A proxy's loopback is not ours.
        no_proxy: Some(format!("localhost,127.0.0.0/8,::1,{}", either_case("NO_PROXY").unwrap_or_default())),
        ..ClientConfig::default()
    };
    Client::try_from(config)
        .map_err(|error| Fault::Network { registry: host.to_owned(), reason: with_causes(&error) })
}

/// A server that showed a certificate does speak TLS, and our distrust of it is the fault to report.
fn lacks_tls(error: &ClientError) -> bool {
    matches!(error, ClientError::RequestError(_)) && !with_causes(error).contains("peer certificate")
}

fn is_loopback(host: &str) -> bool {
    Url::parse(&format!("https://{host}")).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    })
}
