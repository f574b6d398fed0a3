//! Opens connections from inside the sandbox's network, with the root certificates that its processes trust.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use sandtest_http::{Dial, Transport};
use sandtest_sandbox::Destination;
use sandtest_stack::Stack;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use url::Url;

const MAX_BUNDLE_BYTES: u64 = 16 << 20;

pub(crate) struct Dialler {
    stack: Stack,
    tls: OnceCell<TlsConnector>,
}

impl Dialler {
    pub fn new(stack: Stack) -> Self {
        Self { stack, tls: OnceCell::new() }
    }

    async fn connect(&self, url: &Url) -> io::Result<Box<dyn Transport>> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let port = url.port_or_known_default().ok_or(io::ErrorKind::InvalidInput)?;
        let stream = self.stack.sandbox().connect(Destination { host: host.clone(), port }).await?;
        if url.scheme() != "https" {
            return Ok(Box::new(stream));
        }
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        let tls = self.tls.get_or_try_init(|| self.connector()).await?;
        Ok(Box::new(tls.connect(name, stream).await?))
    }

    async fn connector(&self) -> io::Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.roots().await?);
        #[expect(deprecated, reason = "the other provider needs a large C build")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
    }

    /// A stack that can stub HTTPS sets `SSL_CERT_FILE` to a bundle that includes its authority. Any other
    /// stack uses the host's roots.
    async fn roots(&self) -> io::Result<Vec<CertificateDer<'static>>> {
        let Some(bundle) = self.stack.info().env.get("SSL_CERT_FILE") else {
            return Ok(tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs);
        };
        let files = self.stack.view().await.map_err(io::Error::other)?.files();
        Ok(CertificateDer::pem_slice_iter(&files.read(bundle, MAX_BUNDLE_BYTES).await?).flatten().collect())
    }
}

impl Dial for Dialler {
    fn dial<'a>(&'a self, url: &'a Url) -> BoxFuture<'a, io::Result<Box<dyn Transport>>> {
        Box::pin(self.connect(url))
    }
}
