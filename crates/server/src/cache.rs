//! Cached data folders: an initialised one for each build of a server, and a copy for each set of migrations.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use sandtest_logging::LogIgnored;
use sandtest_resource::{Commands, Dependencies, Observing};
use sandtest_sandbox::{Mount, MountSource, Sandbox, Writes};
use sandtest_store::{Claim, Entry, Key, Reuse, Staging};
use serde::{Deserialize, Serialize};

use crate::installation::Installation;
use crate::launch::Run;
use crate::{Error, Result, Step};

const KIND: &str = "server";
const EXPIRED: &str = "The migrations run again: the cached data may hold the time of its own build";
const DAY_SECONDS: i64 = 24 * 60 * 60;
const LIFETIME: Duration = Duration::from_hours(1);

/// A data folder that is ready to run.
#[derive(Clone)]
pub(crate) struct CachedData {
    pub entry: Entry,
    pub origin: Origin,
}

/// What some data was migrated from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// A hash of the migrations, without what their commands read.
    pub key: Key,
    /// What each command read.
    dependencies: Vec<Option<Dependencies>>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    origin: Origin,
    /// When it may be used, if it may hold the time of its build.
    valid: Option<Range<SystemTime>>,
}

impl CachedData {
    /// Finds the data that has had `steps` applied, or builds it in `sandbox`.
    pub async fn obtain(
        installation: &Installation,
        sandbox: &Sandbox,
        steps: &[Step],
        commands: &dyn Commands,
        reuse: Reuse,
    ) -> Result<Self> {
        let empty = initialised(installation, sandbox).await?;
        let key = key(installation, steps, commands).await?;
        if steps.is_empty() {
            return Ok(Self { entry: empty, origin: Origin { key, dependencies: Vec::new() } });
        }
        let entry_key = Key::builder("migrated data 1").add_key(empty.id()).add_key(key).finish();
        let search = async || match reuse {
            Reuse::IfPresent => find(installation, entry_key, steps, commands).await,
            Reuse::Never => Ok(Err(None)),
        };
        if let Ok(found) = search().await? {
            return Ok(found);
        }
        let staging = installation.store.stage(KIND, entry_key).await?;
        // Another process may have built it while we waited.
        match search().await? {
            Ok(found) => return Ok(found),
            Err(reason) => reason.into_iter().for_each(|reason| installation.progress.message(reason)),
        }
        let _spinner =
            installation.progress.spinner(format!("Applying {}'s migrations", installation.kind.title));
        let (started, observing) = (SystemTime::now(), Observing::new(commands));
        let may_hold_time = migrate(installation, sandbox, &empty, &staging, steps, &observing).await?;
        let origin = Origin { key, dependencies: observing.into_dependencies() };
        staging
            .write_note(&Note { origin: origin.clone(), valid: may_hold_time.then(|| validity(started)) })?;
        Ok(Self { entry: staging.publish().await?, origin })
    }

    /// The entry, whose changes end with the view.
    pub fn mount(&self, installation: &Installation) -> Mount {
        installation.mount_cached(MountSource::Private(vec![self.entry.path().into()], Writes::Discard))
    }

    pub fn has_expired(&self) -> bool {
        self.entry.note().is_ok_and(|note: Note| note.has_expired())
    }
}

impl Note {
    fn has_expired(&self) -> bool {
        self.valid.as_ref().is_some_and(|valid| !valid.contains(&SystemTime::now()))
    }
}

impl Origin {
    /// Why a command among `steps`, which have this key, would now read something else, if one would.
    pub async fn change(&self, steps: &[Step], commands: &dyn Commands) -> Result<Option<String>> {
        let ran: Vec<_> = steps
            .iter()
            .filter_map(|step| if let Step::Command(it) = step { Some(it) } else { None })
            .collect();
        for (command, read) in ran.into_iter().zip(self.dependencies.clone()) {
            if let Some(read) = read
                && let Some(change) = commands.change(command, read).await.map_err(Error::Command)?
            {
                return Ok(Some(change));
            }
        }
        Ok(None)
    }
}

/// The [`Origin::key`] of `steps`.
pub(crate) async fn key(installation: &Installation, steps: &[Step], commands: &dyn Commands) -> Result<Key> {
    let mut key = Key::builder("migrations 1");
    key.add_all(installation.driver.cache_key());
    for step in steps {
        match step {
            Step::Script(script) => key.add(&script.contents),
            Step::Command(command) => key.add_key(commands.key(command).await.map_err(Error::Command)?),
        };
    }
    Ok(key.finish())
}

/// The newest build of `key` that is still right, or else why the newest is not.
async fn find(
    installation: &Installation,
    key: Key,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<Result<CachedData, Option<String>>> {
    let mut reason = None;
    for entry in installation.store.builds(KIND, key) {
        let entry = entry?;
        let note: Note = entry.note()?;
        match note.origin.change(steps, commands).await? {
            None if note.has_expired() => return Ok(Err(Some(EXPIRED.to_owned()))),
            None => return Ok(Ok(CachedData { entry, origin: note.origin })),
            change => reason = reason.or(change),
        }
    }
    Ok(Err(reason))
}

/// An hour, and no further than midnight, when a stored "today" goes wrong.
fn validity(built: SystemTime) -> Range<SystemTime> {
    let second = Timestamp::try_from(built).map_or(0, Timestamp::as_second);
    let rest_of_day = Duration::from_secs((DAY_SECONDS - 1 - second.rem_euclid(DAY_SECONDS)).cast_unsigned());
    built..built + LIFETIME.min(rest_of_day)
}

async fn initialised(installation: &Installation, sandbox: &Sandbox) -> Result<Entry> {
    let (driver, site) = (&installation.driver, installation.site());
    let mut key = Key::builder("initialised data 1");
    key.add(installation.kind.name).add_key(installation.package.id());
    key.add_key(installation.identity()).add_all(driver.cache_key());
    let staging = match installation.store.claim(KIND, key.finish(), Reuse::IfPresent).await? {
        Claim::Ready(entry) => return Ok(entry),
        Claim::Vacant(staging) => staging,
    };
    let _spinner = installation.progress.spinner(format!("Initialising {}", installation.kind.title));
    let mount = installation.mount_cached(MountSource::Host(staging.path().into()));
    let view = installation.open_view(sandbox, [mount]).await?;
    driver.initialise(&view, &site).await?;
    let run = Run::start(installation, view, site).await?;
    finish(&run, driver.provision(&run.view, &run.site).await).await?;
    Ok(staging.publish().await?)
}

/// Returns whether the data may hold the time.
async fn migrate(
    installation: &Installation,
    sandbox: &Sandbox,
    empty: &Entry,
    staging: &Staging,
    steps: &[Step],
    commands: &dyn Commands,
) -> Result<bool> {
    let mount = installation.mount_cached(MountSource::Host(staging.path().into()));
    let view = installation.open_view(sandbox, [mount, Mount::same_path(empty.path())]).await?;
    view.files().copy(empty.path().join("data"), installation.cached_data()).await?;
    let run = Run::start(installation, view, installation.site()).await?;
    let applied = async {
        installation.driver.prepare(&run.view, &run.site).await?;
        run.apply(installation, steps, commands).await?;
        installation.driver.may_hold_time(sandbox).await
    };
    finish(&run, applied.await).await
}

/// Ends a run whose data goes into the cache. That takes a server which has written it all out.
async fn finish<T>(run: &Run, result: Result<T>) -> Result<T> {
    if result.is_err() {
        // The first error is the one to report. If this fails too, the sandbox is gone.
        run.kill().await.log_ignored();
        return result;
    }
    run.shut_down().await?;
    match run.server.ended() {
        Some(ended) if !ended.exit.success() => {
            Err(Error::Failed(format!("the server {} as it wrote its data for the cache", ended.exit)))
        }
        _ => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_with_dates_lasts_an_hour_and_never_past_midnight() {
        let end = |time: &str| {
            Timestamp::try_from(validity(time.parse::<Timestamp>().unwrap().into()).end).unwrap()
        };
        assert_eq!(end("2030-01-01T10:30:00Z").to_string(), "2030-01-01T11:30:00Z");
        assert_eq!(end("2030-01-01T23:30:00.5Z").to_string(), "2030-01-01T23:59:59.5Z");
    }
}
