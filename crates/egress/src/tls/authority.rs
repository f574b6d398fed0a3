//! A certificate authority that exists only in this process's memory.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::{HANDSHAKE_TIMEOUT, HTTP1, HTTP2, PROVIDER};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_CACHED_HOSTS: usize = 1024;

/// Signs a certificate for any host. It makes its key when that is first needed.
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

    /// Accepts a TLS handshake with a certificate for the client's SNI name, or else for `host`.
    pub async fn accept<S>(&self, host: &str, stream: S) -> io::Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let handshake = async {
            let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await?;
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
        let root = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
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
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + 365 * DAY).into();
    Ok(params)
}
