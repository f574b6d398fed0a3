//! What all downloads have in common. They trust the system's certificates, or `SSL_CERT_FILE`.

use std::fmt::Write;
use std::time::Duration;

const USER_AGENT: &str = concat!("sandtest/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a transfer may stall.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// How many files are fetched at once.
pub const PARALLEL_DOWNLOADS: usize = 8;

/// Must come before any HTTP client is made.
pub(crate) fn choose_tls_provider() {
    #[expect(deprecated, reason = "the other provider needs a far larger C build")]
    let ring = rustls::crypto::ring::default_provider();
    // This fails only if one is already chosen.
    let _ = ring.install_default();
}

/// A client for plain downloads.
pub fn client() -> reqwest::Result<reqwest::Client> {
    builder().build()
}

pub(crate) fn builder() -> reqwest::ClientBuilder {
    choose_tls_provider();
    reqwest::Client::builder()
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
}

/// A variable's value, unless it is unset or empty.
pub fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An error with its causes, on one line: HTTP clients keep the useful part at the bottom.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            let _ = write!(text, ": {cause}");
        }
    }
    text
}
