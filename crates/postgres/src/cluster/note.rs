//! What is stored with a migrated cluster, and decides whether it may be used again.

use std::ops::Range;
use std::time::SystemTime;

use sandtest_resource::Dependencies;
use sandtest_store::{Entry, Key};
use serde::{Deserialize, Serialize};

use crate::migrations::Step;
use crate::{Commands, Error};

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub key: Key,
    /// The id of the first build from the same migrations, if this one replaces a build that expired.
    pub first_build: Option<Key>,
    /// What each command among the migrations read.
    pub dependencies: Vec<Option<Dependencies>>,
    /// When it may be used, if it holds the time of its build.
    pub valid: Option<Range<SystemTime>>,
}

/// Whether a cached cluster still is what its migrations would make.
pub(super) enum Freshness {
    Current,
    /// The migrations are the same, but the dates in the cluster are too old.
    Expired,
    /// A command would read something else, for this reason.
    Changed(String),
}

/// The freshness of a cluster that has the key of `steps`.
pub(super) async fn freshness(
    migrated: &Entry,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Freshness, Error> {
    // Without a note, the cluster may hold the time of its build, so it counts as expired.
    let Ok(note) = migrated.note::<Note>() else { return Ok(Freshness::Expired) };
    let ran: Vec<_> = steps
        .iter()
        .filter_map(|step| if let Step::Command(command) = step { Some(command) } else { None })
        .collect();
    for (command, dependencies) in ran.into_iter().zip(note.dependencies) {
        if let Some(dependencies) = dependencies
            && let Some(change) = commands.change(command, dependencies).await.map_err(Error::Command)?
        {
            return Ok(Freshness::Changed(change));
        }
    }
    let is_valid = note.valid.is_none_or(|valid| valid.contains(&SystemTime::now()));
    Ok(if is_valid { Freshness::Current } else { Freshness::Expired })
}

/// The same for all builds that differ only in when they were made.
pub(super) fn first_build(migrated: &Entry) -> Key {
    migrated.note::<Note>().ok().and_then(|note| note.first_build).unwrap_or_else(|| migrated.id())
}
