//! The values that this process must not show.
//!
//! There is one set for the process, as there is one environment and one terminal. So an output needs no
//! knowledge of the stack that its text came from, and a failure before any stack exists is covered too.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::Redactor;
use super::classify::{is_credential, is_ordinary, is_token, parts};
use crate::Config;

#[cfg(not(test))]
fn registry() -> &'static Mutex<Registry> {
    static REGISTRY: std::sync::LazyLock<Mutex<Registry>> = std::sync::LazyLock::new(Mutex::default);
    &REGISTRY
}

/// Unit tests share a process, and what one registers must not change the messages of another.
#[cfg(test)]
fn registry() -> &'static Mutex<Registry> {
    thread_local!(static REGISTRY: &'static Mutex<Registry> = Box::leak(Box::default()));
    REGISTRY.with(|registry| *registry)
}

#[derive(Default)]
struct Registry {
    values: BTreeSet<(String, String)>,
    settings: BTreeMap<String, String>,
    /// Built when it is first needed after a change.
    redactor: Option<Redactor>,
}

impl Redactor {
    /// Looks for every value that has been registered so far.
    pub fn current() -> Self {
        let Registry { values, redactor, .. } = &mut *registry().lock();
        redactor.get_or_insert_with(|| Self::new(&Vec::from_iter(values.iter().cloned()))).clone()
    }
}

/// Adds pairs of a name and a value, such as those that another process has [`registered`].
pub fn register(values: impl IntoIterator<Item = (String, String)>) {
    let mut registry = registry().lock();
    for value in values {
        if registry.values.insert(value) {
            registry.redactor = None;
        }
    }
}

/// Registers the passwords and tokens in the URLs that the variable `name` holds.
pub fn register_within(name: &str, urls: &str) {
    register(sensitive(name, urls, false));
}

/// The name and value of everything registered so far.
pub fn registered() -> Vec<(String, String)> {
    registry().lock().values.iter().cloned().collect()
}

/// The caller's variables that hold no credential, such as a region, by name.
pub fn settings() -> BTreeMap<String, String> {
    registry().lock().settings.clone()
}

/// Registers the caller's value for `${host:NAME:-default}`.
pub(crate) fn register_from_host(config: &Config, name: &str, value: &str, default: Option<&str>) {
    register_private(config, sensitive(name, value, true));
    let settings = &mut registry().lock().settings;
    if value.is_empty() {
        // Loading a configuration checks it with empty values, which must not replace the real ones.
        settings.entry(name.to_owned()).or_insert_with(|| default.unwrap_or_default().to_owned());
    } else if !is_credential(name, value) && parts(value).is_empty() {
        settings.insert(name.to_owned(), value.to_owned());
    }
}

/// Registers the real value of one of `[secrets]`.
pub(crate) fn register_secret(config: &Config, name: &str, value: &str) {
    let name = if is_credential(name, value) { name.to_owned() } else { format!("{name} secret") };
    register_private(config, sensitive(&name, value, true));
}

/// Registers the credentials in a variable of an `env_file`.
pub(crate) fn register_from_file(config: &Config, name: &str, value: &str) {
    register_private(config, sensitive(name, value, is_credential(name, value)));
}

/// Registers the credentials that a line may hold, in an `env_file` that a syntax error is about to quote.
pub(crate) fn register_dotenv_line(config: &Config, line: &str) {
    let line = line.trim().trim_start_matches("export ");
    if let Some((name, value)) = line.split_once('=').or_else(|| line.split_once([':', ' '])) {
        register_from_file(config, name.trim(), value.trim_matches([' ', '\t', '"', '\'']));
    }
    if is_token(line) && !line.trim_end_matches('=').contains('=') {
        register([("token".to_owned(), line.to_owned())]);
    }
}

/// Registers `values`, except those that the project shows openly: its database login, and the names of its
/// services and folders. Development passwords are often just the project's name.
fn register_private(config: &Config, values: Vec<(String, String)>) {
    let database = config.postgres.iter().flat_map(|it| [&it.password, &it.user, &it.database]);
    let public: Vec<_> = database.chain(config.services.keys()).collect();
    let is_public =
        |value: &String| public.contains(&value) || config.dir.iter().any(|part| part == &**value);
    register(values.into_iter().filter(|(_, value)| !is_public(value)));
}

/// The credentials inside `value`, and with `whole` the value itself.
pub(super) fn sensitive(name: &str, value: &str, whole: bool) -> Vec<(String, String)> {
    let mut found = Vec::new();
    if whole {
        // Each line is registered too, because logs are redacted line by line.
        found.extend(value.lines().chain([value]).map(|text| (name.to_owned(), text.trim())));
    }
    found.extend(parts(value).into_iter().map(|(kind, part)| (format!("{name} {kind}"), part)));
    found.retain(|(name, value)| !is_ordinary(name, value));
    // A client decodes the password of a URL before it puts that into base64.
    let decoded = |value: &str| percent_decode_str(value).decode_utf8_lossy().into_owned();
    found
        .into_iter()
        .flat_map(|(name, value)| [(name.clone(), decoded(value)), (name, value.to_owned())])
        .collect()
}
