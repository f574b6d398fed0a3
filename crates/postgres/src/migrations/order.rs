//! Versions in file names.

use std::path::{Path, PathBuf};

use super::Project;
use crate::Error;

/// A run of digits of any length, which compares by its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Number {
    length: usize,
    digits: String,
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_start_matches('0');
        let valid = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        valid.then(|| Self { length: digits.len(), digits: digits.into() })
    }
}

/// Sorts paths so that `2_x.sql` comes before `10_x.sql`.
pub(super) fn natural(paths: &mut [PathBuf]) {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Part {
        Number(Number),
        Text(String),
    }
    let parts = |name: &[u8]| -> Vec<_> {
        let runs =
            name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy);
        runs.map(|run| Number::parse(&run).map_or_else(|| Part::Text(run.into()), Part::Number)).collect()
    };
    paths.sort_by_cached_key(|path| {
        path.iter().map(|name| parts(name.as_encoded_bytes())).collect::<Vec<_>>()
    });
}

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
