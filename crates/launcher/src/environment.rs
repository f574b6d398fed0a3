//! The caller's variables, as a run in the container needs them.

use std::collections::BTreeMap;
use std::ffi::OsString;

use sandtest_wire::launcher::Bundle;

use crate::installation::setting;

/// These describe this machine's files, and the container has its own.
const LOCAL: [&str; 7] = ["PATH", "TMPDIR", "PWD", "SSL_CERT_DIR", "DOCKER_CONFIG", "GCONV_PATH", "LOCPATH"];
const LOCAL_PREFIXES: [&str; 3] = ["LD_", "DYLD_", "XDG_"];
/// Each names a file of trusted certificates, which downloads or set-up steps use.
const BUNDLES: [&str; 10] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "CONDA_SSL_VERIFY",
];

/// They travel on the stream, so the engine neither stores nor shows them.
pub(crate) fn variables() -> Vec<(OsString, OsString)> {
    let is_local =
        |name: &str| LOCAL.contains(&name) || LOCAL_PREFIXES.iter().any(|start| name.starts_with(start));
    std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_local)).collect()
}

/// A variable that names no readable file is passed on as it is.
pub(crate) fn certificates() -> Vec<Bundle> {
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in BUNDLES.into_iter().filter_map(|name| Some((name, setting(name)?))) {
        by_file.entry(file).or_default().push(name.to_owned());
    }
    let read = |(file, variables)| Some(Bundle { variables, text: std::fs::read_to_string(file).ok()? });
    by_file.into_iter().filter_map(read).collect()
}
