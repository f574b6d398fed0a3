//! Starting a keeper and following it until its stack is ready.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::absolute;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use sandtest_store::{Bar, Progress, Update};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use super::record::{Record, Status};
use super::state_dir::StateDir;
use crate::error::Reported;
use crate::staleness::{Fingerprint, Staleness, diff};
use crate::wait::poll;
use crate::{Error, Name, Plan, Result};

/// Started under this name, the program must call [`keep`](super::keep).
pub const KEEPER_NAME: &str = "sandtest-keeper";

/// How long a keeper whose launcher has gone may take to give up.
const ABANDONED_DEADLINE: Duration = Duration::from_secs(30);

/// What it took to have a long-lived stack running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Up {
    /// It is new.
    Created,
    /// It was stopped, and has its files again.
    Resumed,
    /// It was running, and its services have started again on files that had changed.
    Restarted,
    /// Nothing.
    AlreadyRunning,
}

/// What to do when the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfPresent {
    Use,
    Refuse,
}

/// The launcher's one message.
#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub name: Name,
    pub plan: Plan,
}

/// The keeper's messages to its launcher. It gives up if the launcher goes before the last.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Progress(Update),
    Finished(Result<(), Reported>),
}

/// Makes sure that a keeper serves the stack. It also returns the lock on the stack's folder.
pub(crate) async fn bring_up(
    state_dir: &StateDir,
    plan: Plan,
    if_present: IfPresent,
    progress: &Progress,
) -> Result<(Up, File)> {
    loop {
        let lock = state_dir.lock(progress).await?;
        let record = Record::read(state_dir)?;
        let up = match &record {
            Some(_) if if_present == IfPresent::Refuse => {
                return Err(Error::AlreadyExists { kind: "sandbox", name: state_dir.name.clone() });
            }
            Some(record) if record.status == Status::Running => return Ok((Up::AlreadyRunning, lock)),
            Some(_) => Up::Resumed,
            None => Up::Created,
        };
        if state_dir.is_alive()? {
            // We hold the lock, so whoever launched that keeper is gone. It is about to end, or was just ready.
            let is_running = || {
                Result::<_>::Ok(
                    Record::read(state_dir)?.is_some_and(|record| record.status == Status::Running),
                )
            };
            let settled =
                poll(ABANDONED_DEADLINE, || Ok((!state_dir.is_alive()? || is_running()?).then_some(())));
            settled.await?.ok_or_else(|| Error::Unresponsive(state_dir.name.clone()))?;
            continue;
        }
        if let Some(record) = record
            && let Staleness::Replace(mismatch) =
                diff(&Fingerprint::of_plan(record.plan), &Fingerprint::of_plan(plan.clone()))
        {
            return Err(Error::Mismatch { name: state_dir.name.clone(), mismatch });
        }
        return launch(state_dir, plan, progress).await.map(|()| (up, lock));
    }
}

async fn launch(state_dir: &StateDir, plan: Plan, progress: &Progress) -> Result<()> {
    let crash_log = state_dir.dir.join("keeper.log");
    let spawn = || {
        // A keeper that inherited a lock or a pipe from a script would hold it for days.
        sandtest_agent::withhold_descriptors()?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // This link still works after an upgrade has replaced the program's file.
        let program = env::current_exe().ok().filter(|path| path.exists());
        tokio::process::Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()))
            .arg0(KEEPER_NAME)
            // Only for `ps` to show.
            .arg(state_dir.name.as_str())
            .envs(absolute_paths())
            .envs(&plan.inherited)
            .envs(sandtest_logging::inherited_setting())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(File::create(&crash_log)?)
            .spawn()?;
        ours.set_nonblocking(true)?;
        UnixStream::from_std(ours)
    };
    let mut keeper = spawn().map_err(Error::io("start a keeper in", &state_dir.dir))?;
    let follow = async {
        sandtest_wire::send(&mut keeper, &Launch { name: state_dir.name.clone(), plan }).await?;
        let mut bars = Bars::default();
        loop {
            match sandtest_wire::receive(&mut keeper).await? {
                Report::Progress(update) => bars.show(update, progress),
                Report::Finished(result) => return io::Result::Ok(result),
            }
        }
    };
    match follow.await {
        Ok(result) => result.map_err(Error::Reported),
        Err(error) => {
            let said = std::fs::read_to_string(&crash_log).unwrap_or_default();
            Err(state_dir.error(format!("lost its keeper while starting ({error})\n{said}").trim_end()))
        }
    }
}

/// The variables that name files, for a keeper. It works in `/`, where a relative path would lead elsewhere.
fn absolute_paths() -> impl Iterator<Item = (&'static str, OsString)> {
    const PATHS: [&str; 5] =
        ["DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "SANDTEST_KERNEL", "SANDTEST_QEMU", "SSL_CERT_FILE"];
    const LISTS: [&str; 2] = ["KUBECONFIG", "SSL_CERT_DIR"];
    let path = |name| Some((name, absolute(env::var_os(name)?).ok()?.into()));
    let list = |name| {
        let paths = env::var_os(name)?;
        Some((name, env::join_paths(env::split_paths(&paths).filter_map(|path| absolute(path).ok())).ok()?))
    };
    PATHS.into_iter().filter_map(path).chain(LISTS.into_iter().filter_map(list))
}

/// Draws the keeper's downloads again on this side.
#[derive(Default)]
struct Bars(HashMap<String, (Bar, u64)>);

impl Bars {
    fn show(&mut self, Update { message, bytes }: Update, progress: &Progress) {
        let Some((done, total)) = bytes else { return progress.message(message) };
        let (bar, shown) =
            self.0.entry(message.clone()).or_insert_with(|| (progress.bytes(&message, total), 0));
        bar.advance(done.saturating_sub(*shown));
        *shown = done;
        if done == total {
            self.0.remove(&message);
        }
    }
}
