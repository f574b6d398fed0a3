//! The values that a trace must not show.
//!
//! Those of `[secrets]` are not among them, since they never enter the sandbox.

use std::path::Path;

use crate::Plan;
use crate::plan::loader;

/// Shorter values would be found all over ordinary text.
const SHORTEST: usize = 8;
/// What the name of a credential has among its words.
const CREDENTIALS: [&str; 10] =
    ["apikey", "credentials", "dsn", "key", "pass", "passwd", "password", "pwd", "secret", "token"];

/// What comes from the caller's environment, and the credentials that `env_file`s have now, each with its name.
pub(crate) fn values(plan: &Plan) -> Vec<(String, String)> {
    let config = &plan.config;
    let tables = [&config.env].into_iter().chain(config.services.values().map(|service| &service.env));
    let from_caller = |name: &str| Some((name.to_owned(), plan.host_variable(name)?));
    let mut found: Vec<_> = tables.flat_map(|table| table.host_names()).filter_map(from_caller).collect();
    // No service can start with a file that cannot be read.
    let files = config.services.values().filter_map(|service| service.env_file.as_deref());
    let from_files = files.filter_map(|file| loader(&config.dir).env_file(file, config).ok()).flatten();
    found.extend(from_files.filter(|(name, _)| is_credential(name)));
    // Hiding a folder, or the database's `postgres`, would only garble tracebacks.
    let password = config.postgres.as_ref().map(|postgres| &postgres.password);
    found.retain(|(_, value)| Some(value) != password && !Path::new(value).is_dir());
    // A log is read line by line.
    let lines = found.iter().flat_map(|(name, value)| value.lines().map(move |line| (name, line.trim())));
    lines.filter(|(_, line)| line.len() >= SHORTEST).map(|(name, line)| (name.clone(), line.into())).collect()
}

fn is_credential(name: &str) -> bool {
    name.split(['_', '-', '.']).any(|word| CREDENTIALS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}
