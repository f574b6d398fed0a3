//! The files and variables that make a sandbox trust sandtest's authority as well as its own roots.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pem::{EncodeConfig, LineEnding, Pem};

use super::Authority;
use super::bundles::{self, Tree};

const CERTIFICATE: &str = "/run/sandtest/ca.pem";
/// Where the host's roots are put for an image that has none of its own.
const FALLBACK_BUNDLE: &str = "/run/sandtest/roots.pem";
/// Chromium reads no bundle, but takes further roots from a policy. Each build of it has its own folder for those.
const BROWSER_POLICIES: [&str; 3] = ["/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing"];
/// Variables whose file replaces a client's roots.
const BUNDLE_VARIABLES: [&str; 4] =
    ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"];
/// Variables whose file adds to a client's roots.
const EXTRA_VARIABLES: [&str; 2] = ["NODE_EXTRA_CA_CERTS", "DENO_CERT"];

/// A file to lay over a view. Anyone may read it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct File {
    /// The absolute path in the sandbox.
    pub path: PathBuf,
    /// The file's contents.
    pub contents: Vec<u8>,
}

/// The files and variables that make clients trust HTTPS stubs. None of them holds a key.
#[derive(Debug, Clone, Default)]
pub struct Trust {
    /// The authority's certificate, and each bundle of roots with that added.
    pub files: Vec<File>,
    /// Variables that point clients at these files.
    pub variables: BTreeMap<String, String>,
}

/// The authority could not be made.
#[derive(Debug, thiserror::Error)]
#[error("cannot make the certificate authority for HTTPS stubs: {0}")]
pub struct TrustError(#[from] rcgen::Error);

impl Trust {
    pub(crate) fn new(authority: &Authority, trees: &[Tree], search_path: &str) -> Result<Self, TrustError> {
        let certificate = authority.certificate_pem()?;
        let mut bundles = bundles::find(trees, search_path);
        let mut system = bundles::SYSTEM.iter().map(|path| Path::new("/").join(path));
        let system = system.find(|path| bundles.contains_key(path)).unwrap_or_else(|| {
            bundles.insert(FALLBACK_BUNDLE.into(), host_roots().into_bytes());
            FALLBACK_BUNDLE.into()
        });

        let mut files = vec![File { path: CERTIFICATE.into(), contents: certificate.clone().into_bytes() }];
        files.extend(
            bundles
                .into_iter()
                .map(|(path, roots)| File { path, contents: [certificate.as_bytes(), &roots].concat() }),
        );
        let encoded: String = certificate.lines().filter(|line| !line.starts_with("-----")).collect();
        files.extend(BROWSER_POLICIES.map(|folder| File {
            path: Path::new(folder).join("policies/managed/sandtest.json"),
            contents: serde_json::json!({ "CACertificates": [encoded] }).to_string().into_bytes(),
        }));
        let replacing = BUNDLE_VARIABLES.map(|name| (name.to_owned(), system.display().to_string()));
        let adding = EXTRA_VARIABLES.map(|name| (name.to_owned(), CERTIFICATE.to_owned()));
        Ok(Self { files, variables: replacing.into_iter().chain(adding).collect() })
    }
}

fn host_roots() -> String {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = roots.iter().map(|root| Pem::new("CERTIFICATE", root.as_ref())).collect();
    pem::encode_many_config(&roots, EncodeConfig::new().set_line_ending(LineEnding::LF))
}
