//! How set-up steps reach the network: as the caller does, with the caller's proxies, mirrors and roots.

use std::collections::BTreeMap;
use std::net::IpAddr;

use sandtest_spec::config::HOST_LOOPBACK;
use url::Url;

use super::{Policy, Reach};
use crate::destination::{Destination, canonical};
use crate::tls::File;

/// Variables that hold the addresses of proxies. The names in all of these lists are matched ignoring case.
const PROXIES: &str =
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NPM_CONFIG_PROXY NPM_CONFIG_HTTPS_PROXY CARGO_HTTP_PROXY";
/// Variables that hold the addresses of package mirrors.
const MIRRORS: &str = "PIP_INDEX_URL PIP_EXTRA_INDEX_URL UV_INDEX UV_INDEX_URL UV_DEFAULT_INDEX \
    UV_EXTRA_INDEX_URL UV_PYTHON_INSTALL_MIRROR NPM_CONFIG_REGISTRY YARN_REGISTRY YARN_NPM_REGISTRY_SERVER \
    COREPACK_NPM_REGISTRY GOPROXY RUSTUP_DIST_SERVER RUSTUP_UPDATE_ROOT CONDA_CHANNEL_ALIAS";
/// Variables that name a file of root certificates.
const ROOTS: &str = "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT NODE_EXTRA_CA_CERTS \
    NPM_CONFIG_CAFILE GIT_SSL_CAINFO CARGO_HTTP_CAINFO AWS_CA_BUNDLE CONDA_SSL_VERIFY";
/// Variables that hold options for the proxies, mirrors and certificates.
const OPTIONS: &str = "NO_PROXY PIP_TRUSTED_HOST PIP_DEFAULT_TIMEOUT UV_INSECURE_HOST UV_NATIVE_TLS \
    UV_SYSTEM_CERTS UV_HTTP_TIMEOUT GONOPROXY GOPRIVATE GONOSUMDB GOSUMDB";

/// The network of a set-up step. Neither its variables nor its files belong in a cache or a cache's key.
#[derive(Debug, Clone)]
pub struct SetupAccess {
    /// Allows every name within the [`Reach`], and the caller's proxies and mirrors at any address.
    pub policy: Policy,
    /// The caller's proxy, mirror and certificate settings, rewritten for use inside the sandbox.
    pub variables: BTreeMap<String, String>,
    /// Copies of the certificate files that those settings name.
    pub files: Vec<File>,
}

impl SetupAccess {
    /// The variables that [`Self::new`] picks, in capitals. It takes them in any case.
    pub fn variable_names() -> impl Iterator<Item = &'static str> {
        [PROXIES, MIRRORS, ROOTS, OPTIONS].into_iter().flat_map(str::split_whitespace)
    }

    /// Picks the settings from the caller's `environment`, and reads the certificate files that they name.
    pub fn new(reach: Reach, environment: impl IntoIterator<Item = (String, String)>) -> Self {
        let policy = Policy { reach, open: true, ..Policy::default() };
        let mut access = Self { policy, variables: BTreeMap::new(), files: Vec::new() };
        for (name, value) in environment {
            let among = |names: &str| names.split_whitespace().any(|known| known.eq_ignore_ascii_case(&name));
            let value = if among(PROXIES) || among(MIRRORS) {
                sandtest_spec::redact::register_within(&name, &value);
                access.allow_list(&value, among(PROXIES))
            } else if among(ROOTS) {
                access.copy_roots(value)
            } else if among(OPTIONS) {
                value
            } else {
                continue;
            };
            access.variables.insert(name, value);
        }
        if access.policy.trusted.iter().any(|destination| destination.host == HOST_LOOPBACK) {
            access.treat_alias_as_loopback();
        }
        access
    }

    /// Allows each address in `list`. Returns the list with loopback addresses replaced by [`HOST_LOOPBACK`].
    fn allow_list(&mut self, list: &str, is_proxy: bool) -> String {
        const SEPARATORS: [char; 3] = [' ', ',', '|'];
        let mut inside = String::new();
        for piece in list.split_inclusive(SEPARATORS) {
            let item = piece.trim_end_matches(SEPARATORS);
            // uv writes `name=URL`, and a proxy may go without its scheme.
            let address =
                item.split_once('=').filter(|(name, _)| !name.contains(':')).map_or(item, |(_, url)| url);
            let url = if is_proxy && !address.contains("://") {
                format!("http://{address}")
            } else {
                address.into()
            };
            match Url::parse(&url).ok().and_then(|url| self.trust(url)) {
                Some(renamed) => inside.push_str(&piece.replacen(address, renamed.as_str(), 1)),
                None => inside.push_str(piece),
            }
        }
        inside
    }

    /// Allows the URL's host and port. If that host is the loopback, returns the URL to use in the sandbox.
    fn trust(&mut self, mut url: Url) -> Option<Url> {
        const SOCKS_PORT: u16 = 1080;
        let host = canonical(url.host_str()?);
        let port = url.port_or_known_default().unwrap_or(SOCKS_PORT);
        let loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        self.policy.trusted.push(Destination::new(if loopback { HOST_LOOPBACK } else { &host }, port));
        if !loopback {
            return None;
        }
        url.set_host(Some(HOST_LOOPBACK)).ok()?;
        Some(url)
    }

    /// Installers accept plain HTTP from loopback and bypass the proxy for it. This makes them treat
    /// [`HOST_LOOPBACK`] the same way.
    fn treat_alias_as_loopback(&mut self) {
        for (name, separator) in [("PIP_TRUSTED_HOST", ' '), ("NO_PROXY", ','), ("no_proxy", ',')] {
            match self.variables.get_mut(name) {
                Some(list) => *list = format!("{list}{separator}{HOST_LOOPBACK}"),
                None if separator == ' ' => drop(self.variables.insert(name.into(), HOST_LOOPBACK.into())),
                None => {}
            }
        }
    }

    /// Adds a copy of the certificate file, and returns its path in the sandbox. A value that is not a
    /// readable file is returned unchanged.
    fn copy_roots(&mut self, path: String) -> String {
        let Ok(contents) = std::fs::read(&path) else { return path };
        let index = self.files.iter().position(|file| file.contents == contents).unwrap_or_else(|| {
            let path = format!("/run/sandtest/caller-roots-{}.pem", self.files.len()).into();
            self.files.push(File { path, contents });
            self.files.len() - 1
        });
        self.files[index].path.display().to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::verdict;
    use super::*;

    fn access(reach: Reach, environment: &[(&str, &str)]) -> SetupAccess {
        SetupAccess::new(reach, environment.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())))
    }

    #[test]
    fn set_up_reaches_all_but_the_host_itself() {
        let policy = access(Reach::Private, &[]).policy;
        assert_eq!(verdict(&policy, "example.com", 443), Some([false, true, true]));
        assert_eq!(verdict(&policy, HOST_LOOPBACK, 80), None);
        assert_eq!(
            verdict(&access(Reach::Public, &[]).policy, "example.com", 443),
            Some([false, false, true])
        );
    }

    #[test]
    fn the_callers_proxies_and_mirrors_are_let_through() {
        let SetupAccess { policy, variables, .. } = access(
            Reach::Public,
            &[
                ("https_proxy", "user:pw@127.0.0.1:3128"),
                ("no_proxy", "localhost"),
                ("UV_INDEX", "a=http://localhost:81/simple https://mirror.corp/simple?k=v"),
                ("GOPROXY", "https://go.corp,direct"),
                ("AWS_SECRET_ACCESS_KEY", "not for set-up"),
            ],
        );
        assert_eq!(
            Vec::from_iter(variables.iter().map(|(name, value)| format!("{name}={value}"))),
            [
                "GOPROXY=https://go.corp,direct",
                "PIP_TRUSTED_HOST=host.sandtest.internal",
                "UV_INDEX=a=http://host.sandtest.internal:81/simple https://mirror.corp/simple?k=v",
                "https_proxy=http://user:pw@host.sandtest.internal:3128/",
                "no_proxy=localhost,host.sandtest.internal",
            ]
        );
        for (host, port) in
            [(HOST_LOOPBACK, 3128), (HOST_LOOPBACK, 81), ("mirror.corp", 443), ("go.corp", 443)]
        {
            assert_eq!(verdict(&policy, host, port), Some([true; 3]), "{host}:{port}");
        }
        assert_eq!(verdict(&policy, HOST_LOOPBACK, 22), None);
        assert_eq!(verdict(&policy, "mirror.corp", 22), Some([false, false, true]));
    }

    #[test]
    fn a_file_of_roots_is_copied_in_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "roots").unwrap();
        let path = file.path().to_str().unwrap();
        let access = access(Reach::Private, &[("SSL_CERT_FILE", path), ("PIP_CERT", path)]);
        assert_eq!(
            access.files,
            [File { path: access.variables["PIP_CERT"].clone().into(), contents: "roots".into() }]
        );
    }
}
