//! TLS on both sides: sandtest's authority towards the sandbox, and the host's roots towards real servers.

mod authority;
mod bundles;
mod trust;

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub(crate) use self::authority::Authority;
pub use self::authority::{authority_certificate, authority_key, inherit_authority_key};
pub use self::bundles::Tree;
pub use self::trust::{File, Trust, TrustError};

pub(crate) const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

#[expect(deprecated, reason = "the other provider needs a large C build")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// Starts TLS with a real server, which must be trusted by the host.
pub(crate) async fn connect(
    host: &str,
    stream: TcpStream,
    protocols: &[&[u8]],
) -> io::Result<TlsStream<TcpStream>> {
    static CONFIG: OnceCell<ClientConfig> = OnceCell::const_new();
    let load = || async { tokio::task::spawn_blocking(client_config).await?.map_err(io::Error::other) };
    let mut config = CONFIG.get_or_try_init(load).await?.clone();
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    tokio::time::timeout(HANDSHAKE_TIMEOUT, TlsConnector::from(Arc::new(config)).connect(name, stream))
        .await?
}

fn client_config() -> Result<ClientConfig, rustls::Error> {
    // A root that cannot be read shows as an unknown issuer on the call that needs it.
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let builder =
        ClientConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
