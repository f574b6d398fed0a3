//! Merges the exchanges of a run into the recordings.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::RecordingError;
use super::credentials::Credentials;
use super::file::{Exchange, Recording};
use super::take::Take;

/// Replaces, in each file, the exchanges of the tests that `passed`, and returns the files. It blocks.
///
/// What is recorded under the name of a test that `failed` stays as it is. An error spares the other files.
pub fn save_recordings(mut passed: Vec<Take>, mut failed: Vec<Take>) -> Result<Vec<PathBuf>, RecordingError> {
    let mut credentials = Credentials::default();
    // A token from one response may turn up in any other exchange, so all are learnt before any is written.
    passed.iter_mut().chain(&mut failed).for_each(|take| take.give_up_credentials(&mut credentials));
    let remover = credentials.into_remover();
    // Tests of different files may have the same name, which is all that a recording knows them by.
    let spared: HashSet<_> = failed.iter().map(|take| (&take.path, &take.test)).collect();
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for take in passed.into_iter().filter(|take| !spared.contains(&(&take.path, &take.test))) {
        files.entry(take.path.clone()).or_default().push(take.into_exchange(&remover));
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
    recording.exchanges.retain(|old| new.iter().all(|new| new.test != old.test));
    recording.exchanges.extend(new);
    // Calls that run side by side end in any order. The sort is stable, so repeats keep theirs.
    recording
        .exchanges
        .sort_by_cached_key(|one| (one.test.clone(), serde_json::json!(one.request).to_string()));
    recording.save(path)
}
