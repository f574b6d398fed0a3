//! A certificate authority whose key exists only in memory.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::Acceptor;
use rustls::{CipherSuite, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::{HANDSHAKE_TIMEOUT, HTTP1, HTTP2, PROVIDER, TrustError};

const MAX_CACHED_HOSTS: usize = 1024;

/// All stacks of a run have one key, because a test runner in one of them calls the stubs of the others.
static KEY: OnceLock<String> = OnceLock::new();

/// The private key of every authority in this process, as PEM.
pub fn authority_key() -> Result<&'static str, TrustError> {
    Ok(key()?)
}

/// Takes the [key](authority_key) of another process, unless this one has made its own.
pub fn inherit_authority_key(key: String) {
    KEY.get_or_init(|| key);
}

/// A root certificate under which the stubs of every stack in this process are valid, as PEM.
pub fn authority_certificate() -> Result<String, TrustError> {
    Ok(Authority::default().certificate_pem()?)
}

fn key() -> Result<&'static str, rcgen::Error> {
    let new = KeyPair::generate()?;
    Ok(KEY.get_or_init(|| new.serialize_pem()))
}

/// Browsers offer these reserved values, to keep servers tolerant of new ones (RFC 8701).
fn is_grease(suite: &CipherSuite) -> bool {
    u16::from(*suite) & 0x0f0f == 0x0a0a
}

/// Signs a certificate for any host. It makes its root when that is first needed.
#[derive(Default)]
pub struct Authority {
    root: OnceLock<CertifiedIssuer<'static, KeyPair>>,
    hosts: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

impl Authority {
    /// Whether the root certificate has been created. Until then, no client can trust the authority.
    pub fn has_root(&self) -> bool {
        self.root.get().is_some()
    }

    pub fn certificate_pem(&self) -> Result<String, rcgen::Error> {
        Ok(self.root()?.pem())
    }

    /// Accepts a TLS handshake with a certificate for the client's SNI name, or else for `host`. It sets
    /// `is_browser` even if the handshake then fails.
    pub async fn accept<S>(&self, host: &str, stream: S, is_browser: &AtomicBool) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let handshake = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
            is_browser.store(start.client_hello().cipher_suites().iter().any(is_grease), Ordering::Relaxed);
            let config = self.config_for(start.client_hello().server_name().unwrap_or(host))?;
            start.into_stream(config).await
        };
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
    }

    fn root(&self) -> Result<&CertifiedIssuer<'static, KeyPair>, rcgen::Error> {
        if let Some(root) = self.root.get() {
            return Ok(root);
        }
        let mut params = params("sandtest authority", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let root = CertifiedIssuer::self_signed(params, KeyPair::from_pem(key()?)?)?;
        Ok(self.root.get_or_init(|| root))
    }

    fn config_for(&self, host: &str) -> io::Result<Arc<ServerConfig>> {
        let mut hosts = self.hosts.lock();
        if let Some(config) = hosts.get(host) {
            return Ok(config.clone());
        }
        if hosts.len() >= MAX_CACHED_HOSTS {
            hosts.clear();
        }
        let config = Arc::new(self.issue(host).map_err(io::Error::other)?);
        hosts.insert(host.to_owned(), config.clone());
        Ok(config)
    }

    fn issue(&self, host: &str) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let mut params = params("sandtest stub", vec![host.to_owned()])?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Strict verification, Python's default since 3.13, requires this extension.
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, self.root()?)?;

        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                // Chromium can be told to accept a key, if a certificate in the chain has it.
                vec![certificate.der().clone(), self.root()?.der().clone()],
                PrivateKeyDer::Pkcs8(key.serialize_der().into()),
            )?;
        config.alpn_protocols = vec![HTTP2.to_vec(), HTTP1.to_vec(), b"http/1.0".to_vec()];
        Ok(config)
    }
}

fn params(common_name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // A test may move the clock to any year between these. The key ends with this process anyway.
    (params.not_before, params.not_after) =
        (rcgen::date_time_ymd(1975, 1, 1), rcgen::date_time_ymd(2300, 1, 1));
    Ok(params)
}
