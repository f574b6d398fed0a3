//! A policy as the client writes it.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::unenforceable;
use crate::rpc::{Location, Result};

/// What `minimal` means: enough to run a program.
const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Policy {
    permissions: Permissions,
    cwd: Option<Location>,
    workspace_roots: Option<Vec<Location>>,
    policy_context: Option<Context>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Context {
    cwd: Option<Location>,
    workspace_roots: Option<Vec<Location>>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Permissions {
    Disabled,
    External { network: Network },
    Managed { network: Network, file_system: FileSystem },
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Network {
    Enabled,
    Restricted,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum FileSystem {
    Unrestricted,
    Restricted { entries: Vec<Entry> },
}

#[derive(Deserialize)]
struct Entry {
    path: EntryPath,
    access: Access,
    missing_path_behavior: Option<String>,
}

/// Of two entries for one path, the later variant wins, as it does in Codex.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Read,
    Write,
    #[serde(alias = "none")]
    Deny,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum EntryPath {
    Path { path: Location },
    GlobPattern { pattern: String },
    Special { value: Special },
}

#[derive(Deserialize)]
struct Special {
    kind: String,
    subpath: Option<PathBuf>,
}

/// What a policy says about one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rule {
    pub access: Access,
    /// Whether the rule also applies to an `fs/` call that would create the path.
    pub if_missing: bool,
}

impl Policy {
    pub fn restricts_network(&self) -> bool {
        match self.permissions {
            Permissions::Disabled => false,
            Permissions::External { network } | Permissions::Managed { network, .. } => {
                network == Network::Restricted
            }
        }
    }

    /// The policy's entries with special paths expanded, or `None` if the policy does not restrict files.
    pub(super) fn entries(&self, temporary: Option<&Path>) -> Result<Option<Vec<(PathBuf, Rule)>>> {
        let Permissions::Managed { file_system: FileSystem::Restricted { entries }, .. } = &self.permissions
        else {
            return Ok(None);
        };
        let mut rules = Vec::new();
        for Entry { path, access, missing_path_behavior } in entries {
            let rule = Rule { access: *access, if_missing: missing_path_behavior.as_deref() != Some("skip") };
            let paths = match path {
                EntryPath::Path { path } => vec![path.path()?],
                EntryPath::Special { value } => self.special(value, temporary)?,
                EntryPath::GlobPattern { pattern } => {
                    return Err(unenforceable(format_args!(
                        "{pattern:?} is a pattern; name its paths instead"
                    )));
                }
            };
            rules.extend(paths.into_iter().map(|path| (path, rule)));
        }
        Ok(Some(rules))
    }

    fn special(&self, Special { kind, subpath }: &Special, temporary: Option<&Path>) -> Result<Vec<PathBuf>> {
        let context = self.policy_context.as_ref();
        let cwd = context.and_then(|context| context.cwd.as_ref()).or(self.cwd.as_ref());
        let cwd = || cwd.ok_or_else(|| unenforceable(format_args!("{kind} needs a cwd")))?.path();
        let roots =
            context.and_then(|context| context.workspace_roots.as_ref()).or(self.workspace_roots.as_ref());
        let folders = match (kind.as_str(), roots) {
            ("root", _) => vec!["/".into()],
            ("slash_tmp", _) => vec!["/tmp".into()],
            ("tmpdir", _) => Vec::from_iter(temporary.map(PathBuf::from)),
            ("minimal", _) => SYSTEM_FOLDERS.map(PathBuf::from).into(),
            ("project_roots", Some(roots)) => roots.iter().map(Location::path).collect::<Result<_>>()?,
            ("project_roots" | "current_working_directory", _) => vec![cwd()?],
            _ => return Err(unenforceable(format_args!("the special path {kind:?} is not known"))),
        };
        let Some(subpath) = subpath else { return Ok(folders) };
        if !subpath.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(unenforceable(format_args!("{} is not below {kind}", subpath.display())));
        }
        Ok(folders.iter().map(|folder| folder.join(subpath).components().collect()).collect())
    }
}
