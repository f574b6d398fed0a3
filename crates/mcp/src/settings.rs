//! What the server's owner has chosen, in variables that the agent cannot set.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use sandtest_spec::config::{Backend, HostPattern};

/// The prefixes of the settings' variables, in order of precedence.
const PREFIXES: [&str; 2] = ["SANDTEST_MCP_", "MICROSANDBOX_MCP_"];

/// The limits of a server.
#[derive(Debug)]
pub struct Settings {
    pub(crate) cwd: PathBuf,
    /// What isolates every sandbox. `None` leaves it to each `sandtest.toml`.
    pub(crate) backend: Option<Backend>,
    /// The folders that the agent may use, without links. `None` means all.
    pub(crate) host_paths: Option<Vec<PathBuf>>,
    /// The name of the variable that sets `host_paths`, for error messages.
    pub(crate) host_paths_variable: String,
    /// What `${host:NAME}` may read.
    pub(crate) host_variables: Vec<String>,
    pub(crate) secrets: Vec<SecretGrant>,
    /// Ports of the host to publish on or connect to; 0 stands for publishing on a free one.
    pub(crate) host_ports: Vec<u16>,
    pub(crate) private_network: bool,
    /// Whether forced changes need no `confirm`.
    pub(crate) dangerous: bool,
    pub(crate) max_output_bytes: usize,
    pub(crate) default_timeout: Duration,
    pub(crate) session_ttl: Duration,
}

/// A variable whose value makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{variable} cannot be `{value}`: {problem}")]
pub struct BadSetting {
    variable: String,
    value: String,
    problem: String,
}

/// Permission to send a secret to a host, written `NAME@HOST`. The owner names the host, because an agent
/// that chose it could collect the secret.
#[derive(Debug, PartialEq)]
pub(crate) struct SecretGrant {
    pub name: String,
    pub host: HostPattern,
}

impl FromStr for SecretGrant {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, host) = text.split_once('@').ok_or("write `NAME@HOST`")?;
        Ok(Self { name: name.to_owned(), host: parse(host)? })
    }
}

impl Settings {
    /// Reads this process's variables, for a server that works in `cwd`.
    pub fn from_environment(cwd: &Path) -> Result<Self, BadSetting> {
        let real = |path: &Path| cwd.join(path).canonicalize().unwrap_or_else(|_| cwd.join(path));
        // Some clients start their servers in `/` or the home folder, which must not be allowed by default.
        let is_too_wide =
            cwd.parent().is_none() || std::env::home_dir().is_some_and(|home| real(&home).starts_with(cwd));
        let listed = read("HOST_PATHS", |text| {
            Ok(text.split(':').filter(|path| !path.is_empty()).map(|path| real(path.as_ref())).collect())
        })?;
        let allowed = listed.unwrap_or_else(|| if is_too_wide { Vec::new() } else { vec![real(cwd)] });
        let is_restricted = read("HOST_PATH_POLICY", |text| match text {
            "allowlist" => Ok(true),
            "unrestricted" => Ok(false),
            _ => Err("write `allowlist` or `unrestricted`".to_owned()),
        })?;
        let milliseconds = |name, default| {
            Ok(Duration::from_millis(read(name, positive)?.map_or(default, |given| given as u64)))
        };
        Ok(Self {
            cwd: cwd.to_owned(),
            backend: None,
            host_paths: is_restricted.unwrap_or(true).then_some(allowed),
            host_paths_variable: find("HOST_PATHS")
                .map_or_else(|| format!("{}HOST_PATHS", PREFIXES[0]), |(variable, _)| variable),
            host_variables: read("HOST_VARIABLES", list)?.unwrap_or_default(),
            secrets: read("SECRETS", list)?.unwrap_or_default(),
            host_ports: read("HOST_PORTS", list)?.unwrap_or_default(),
            private_network: read("PRIVATE_NETWORK", switch)?.unwrap_or(false),
            dangerous: read("ENABLE_DANGEROUS", switch)?.unwrap_or(false),
            max_output_bytes: read("MAX_OUTPUT_BYTES", positive)?.unwrap_or(1 << 20),
            default_timeout: milliseconds("DEFAULT_TIMEOUT_MS", 120_000)?,
            session_ttl: milliseconds("SESSION_TTL_MS", 900_000)?,
        })
    }

    /// Sets a backend that no `sandtest.toml` can override.
    #[must_use]
    pub fn on_backend(self, backend: Option<Backend>) -> Self {
        Self { backend, ..self }
    }
}

/// The variable that holds a setting, and its value.
fn find(setting: &str) -> Option<(String, String)> {
    PREFIXES.iter().find_map(|prefix| {
        let variable = format!("{prefix}{setting}");
        let value = std::env::var_os(&variable).filter(|value| !value.is_empty())?;
        Some((variable, value.to_string_lossy().into_owned()))
    })
}

fn read<T>(setting: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, BadSetting> {
    let Some((variable, value)) = find(setting) else { return Ok(None) };
    parse(&value).map(Some).map_err(|problem| BadSetting { variable, value, problem })
}

fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

fn list<T: FromStr<Err: Display>>(text: &str) -> Result<Vec<T>, String> {
    text.split(',').map(parse).collect()
}

fn positive(text: &str) -> Result<usize, String> {
    parse(text).ok().filter(|&number| number > 0).ok_or_else(|| "write a whole number above 0".to_owned())
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("write `1` or `0`".to_owned()),
    }
}
