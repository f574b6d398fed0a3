//! Merges the exchanges of a run into the recordings.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::RecordingError;
use super::compare::differences;
use super::credentials::Credentials;
use super::file::{Exchange, Recording};
use super::raw::RawExchange;

/// Replaces the exchanges of the tests that `passed` in each file, and returns the files. This blocks.
///
/// Existing exchanges of a test that `failed` are kept. If one file cannot be saved, the others still are.
pub fn save_recordings(
    mut passed: Vec<RawExchange>,
    mut failed: Vec<RawExchange>,
) -> Result<Vec<PathBuf>, RecordingError> {
    let mut credentials = Credentials::default();
    // A token from one response may turn up in any other exchange, so all are learnt before any is written.
    passed.iter_mut().chain(&mut failed).for_each(|raw| raw.extract_credentials(&mut credentials));
    let remover = credentials.into_remover();
    // A recording identifies a test only by name, and tests in different files may share a name. Such a name
    // is skipped if any of its tests failed.
    let skipped: HashSet<_> = failed.iter().map(|raw| (&raw.path, &raw.test)).collect();
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for raw in passed.into_iter().filter(|raw| !skipped.contains(&(&raw.path, &raw.test))) {
        files.entry(raw.path.clone()).or_default().push(raw.into_exchange(&remover));
    }
    let save = |(path, new): (PathBuf, Vec<_>)| {
        merge(&path, new.into_iter().collect::<Result<_, _>>()?)?;
        Ok(path)
    };
    let results: Vec<_> = files.into_iter().map(save).collect();
    results.into_iter().collect()
}

fn merge(path: &Path, new: Vec<Exchange>) -> Result<(), RecordingError> {
    let mut recording = match Recording::load(path) {
        Err(RecordingError::Missing(_)) => Recording::empty(),
        loaded => loaded?,
    };
    // Shared set-up belongs to no test, and a run of a few cases does not repeat all of it.
    let replaces = |new: &Exchange, old: &Exchange| {
        new.test == old.test && (old.test.is_some() || differences(&old.request, &new.request).is_empty())
    };
    recording.exchanges.retain(|old| !new.iter().any(|new| replaces(new, old)));
    recording.exchanges.extend(new);
    // Concurrent calls finish in any order, so sort them. The sort is stable, so repeated requests keep their
    // order.
    recording
        .exchanges
        .sort_by_cached_key(|one| (one.test.clone(), serde_json::json!(one.request).to_string()));
    recording.save(path)
}
