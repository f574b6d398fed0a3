//! Versions in file names.

use std::path::{Path, PathBuf};

pub(super) use sandtest_resource::sql_files::{Number, natural};

use super::Project;
use crate::Error;

/// A key that sorts ASCII names as JavaScript's `localeCompare` does: `1_b`, `10_a`, `10_B`.
pub(super) fn collated(name: &str) -> impl Ord + use<> {
    let weight = |c: char| (" _-,.".find(c).unwrap_or(usize::MAX), c.to_ascii_lowercase());
    (Vec::from_iter(name.chars().map(weight)), Vec::from_iter(name.chars().map(char::is_uppercase)))
}

/// Refuses two files with one version. `tool_error` is what their tool says or does about that.
pub(super) fn check_unique<V: Ord>(
    project: &Project,
    paths: &[PathBuf],
    tool_error: &str,
    version: impl Fn(&Path) -> Option<V>,
) -> Result<(), Error> {
    let mut seen = std::collections::BTreeMap::new();
    for path in paths {
        if let Some(first) = version(path).and_then(|version| seen.insert(version, path)) {
            let problem = format!("has the same version as {}, so {tool_error}", project.show(first));
            return Err(project.refuse(path, problem, "give one of them a version of its own"));
        }
    }
    Ok(())
}
