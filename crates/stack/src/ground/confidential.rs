//! The values that a trace must not show.
//!
//! Those of `[secrets]` are not among them, since they never enter the sandbox.

use super::Ground;
use crate::Result;
use crate::plan::loader;

/// Shorter values would be found all over ordinary text.
const SHORTEST: usize = 8;
/// What the name of a credential has among its words.
const CREDENTIALS: [&str; 10] =
    ["apikey", "credentials", "dsn", "key", "pass", "passwd", "password", "pwd", "secret", "token"];

impl Ground {
    /// What came from the caller's environment, and the credentials in `env_file`s, each with its name.
    pub fn confidential(&self) -> Result<Vec<(String, String)>> {
        let config = self.config();
        let tables = [&config.env].into_iter().chain(config.services.values().map(|service| &service.env));
        let from_caller = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
        let mut found: Vec<_> = tables.flat_map(|table| table.host_names()).filter_map(from_caller).collect();
        for file in config.services.values().filter_map(|service| service.env_file.as_deref()) {
            let variables = loader(&config.dir).env_file(file, config)?;
            found.extend(variables.into_iter().filter(|(name, _)| is_credential(name)));
        }
        let password = config.postgres.as_ref().map(|postgres| &postgres.password);
        // Hiding a folder, or the database's `postgres`, would only garble tracebacks.
        let is_public = |value: &String| Some(value) == password || std::path::Path::new(value).is_dir();
        found.retain(|(_, value)| !is_public(value));
        // A log is read line by line.
        let lines = found.iter().flat_map(|(name, value)| value.lines().map(move |line| (name, line.trim())));
        Ok(lines
            .filter(|(_, line)| line.len() >= SHORTEST)
            .map(|(name, line)| (name.clone(), line.into()))
            .collect())
    }
}

fn is_credential(name: &str) -> bool {
    name.split(['_', '-', '.']).any(|word| CREDENTIALS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}
