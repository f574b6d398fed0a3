//! Long-lived stacks, their logs, snapshots and volumes as they are stored: format 1.
//!
//! Users keep these files across releases. So the format has types of its own, and the types that they store
//! derive no serialisation: renaming a field there does not compile until this module says what to store.
//! A field that is added needs a default.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use sandtest_resource::SeedReuse;
use sandtest_sandbox::Limits;
use sandtest_spec::config::{Config, Overrides};
use sandtest_spec::stored_as;
use sandtest_store::Key;
use serde::{Deserialize, Serialize};

use crate::{
    Ending, ExtraMount, LogCursor, LogLine, MountSource, Name, Options, Plan, Published, Record, Snapshot,
    Status, Variables, Volume,
};

stored_as! {
    Record => StoredRecord,
    Status => StoredStatus,
    Ending => StoredEnding,
    Snapshot => StoredSnapshot,
    Volume => StoredVolume,
    Plan => StoredPlan,
    Options => StoredOptions,
    ExtraMount => StoredExtraMount,
    MountSource => StoredMountSource,
    Published => StoredPublished,
    LogLine => StoredLogLine,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Record")]
struct StoredRecord {
    name: Name,
    status: Status,
    ending: Option<Ending>,
    plan: Plan,
    created: Timestamp,
    updated: Timestamp,
    published: Vec<Published>,
    #[serde(with = "StoredLimits")]
    limits: Limits,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Status", rename_all = "snake_case")]
enum StoredStatus {
    Starting,
    Running,
    Stopped,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Ending", rename_all = "snake_case")]
enum StoredEnding {
    Requested,
    MaxDuration,
    Idle,
    FailedToStart,
    Crashed,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Snapshot")]
struct StoredSnapshot {
    name: Name,
    sandbox: Name,
    plan: Plan,
    created: Timestamp,
    labels: BTreeMap<String, String>,
    image: Option<Key>,
    #[serde(skip)]
    dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Volume")]
struct StoredVolume {
    name: Name,
    created: Timestamp,
    labels: BTreeMap<String, String>,
    #[serde(skip)]
    dir: PathBuf,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Plan")]
struct StoredPlan {
    config: Config,
    options: Options,
    file: Option<PathBuf>,
    applied: Vec<(Overrides, PathBuf)>,
    /// The values may be secrets, so they are not stored.
    #[serde(skip)]
    inherited: Variables,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Options")]
struct StoredOptions {
    no_cache: bool,
    without_project: bool,
    skip_baseline: bool,
    #[serde(default)]
    no_quick_reset: bool,
    #[serde(skip)]
    data_snapshots: bool,
    #[serde(skip)]
    artifacts: Option<PathBuf>,
    #[serde(skip)]
    seed_reuse: Option<SeedReuse>,
    #[serde(skip)]
    preloads: Option<crate::Preloads>,
    public_only: bool,
    workdir: Option<PathBuf>,
    user: Option<String>,
    hostname: Option<String>,
    layers: Vec<PathBuf>,
    mounts: Vec<ExtraMount>,
    ports: Vec<Published>,
    labels: BTreeMap<String, String>,
    max_duration: Option<Duration>,
    idle_timeout: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ExtraMount")]
struct StoredExtraMount {
    source: MountSource,
    guest: PathBuf,
    read_only: bool,
    no_exec: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "MountSource")]
enum StoredMountSource {
    Host(PathBuf),
    Volume(Name),
    Memory(Option<u64>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Published")]
struct StoredPublished {
    host: SocketAddr,
    port: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LogLine")]
struct StoredLogLine {
    cursor: LogCursor,
    time: Timestamp,
    source: String,
    text: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Limits")]
struct StoredLimits {
    memory: Option<u64>,
    cpus: Option<f64>,
    processes: Option<u32>,
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::Value;

    use super::*;

    /// Whether `now` contains every field and value of `then`. It may have more fields.
    fn keeps(now: &Value, then: &Value) -> bool {
        match (now, then) {
            (Value::Object(now), Value::Object(then)) => {
                then.iter().all(|(name, then)| now.get(name).is_some_and(|now| keeps(now, then)))
            }
            (Value::Array(now), Value::Array(then)) => {
                now.len() == then.len() && now.iter().zip(then).all(|(now, then)| keeps(now, then))
            }
            _ => now == then,
        }
    }

    #[test]
    fn what_the_first_release_stored_is_read_and_written_again_whole() {
        fn check<T: Serialize + DeserializeOwned>(stored: &Value) {
            let again = serde_json::to_value(serde_json::from_value::<T>(stored.clone()).unwrap()).unwrap();
            assert!(keeps(&again, stored), "{again:#}");
        }
        let stored: Value = serde_json::from_str(include_str!("stored.json")).unwrap();
        check::<Vec<Record>>(&stored["records"]);
        check::<Snapshot>(&stored["snapshot"]);
        check::<Volume>(&stored["volume"]);
        check::<LogLine>(&stored["log_line"]);
    }
}
