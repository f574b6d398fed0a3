//! Starting a keeper and following it until its stack is ready.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::absolute;
use std::time::Duration;
use std::{env, io};

use sandtest_store::{Bar, Progress, Update};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use crate::error::Reported;
use crate::record::{Record, Status};
use crate::staleness::{Fingerprint, Staleness, diff};
use crate::state_dir::StateDir;
use crate::wait::poll;
use crate::{Error, Name, Plan, Result};

/// When the program is started with this as `argv[0]`, it must call [`keep`](super::keep).
pub const KEEPER_NAME: &str = "sandtest-keeper";

/// How long a keeper that has saved its last record may take to exit.
const EXIT_DEADLINE: Duration = Duration::from_secs(30);

/// What was done to get a long-lived stack running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Up {
    /// The stack is new.
    Created,
    /// The stack was stopped, and has started again with its saved files.
    Resumed,
    /// The stack was running, and its services were restarted because files had changed.
    Restarted,
    /// The stack was running, and was left alone.
    AlreadyRunning,
}

/// What to do when the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfPresent {
    Use,
    Refuse,
}

/// The only message from the launcher, which is the process that starts a keeper.
#[derive(Serialize, Deserialize)]
pub(super) struct Launch {
    pub name: Name,
    pub plan: Plan,
    pub authority_key: String,
}

/// The keeper's messages to its launcher. The keeper abandons the start if the launcher disconnects before
/// the stack is ready.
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
            // We hold the lock, so this keeper is not starting. It is about to exit.
            let gone = poll(EXIT_DEADLINE, || Ok((!state_dir.is_alive()?).then_some(())));
            gone.await?.ok_or_else(|| Error::Unresponsive(state_dir.name.clone()))?;
            continue;
        }
        if let Some(record) = record
            && let Staleness::Replace(mismatch) =
                diff(&Fingerprint::of_plan(record.plan), &Fingerprint::of_plan(plan.clone()))
        {
            return Err(Error::Mismatch { name: state_dir.name.clone(), mismatch });
        }
        launch(state_dir, &lock, plan, progress).await?;
        return Ok((up, lock));
    }
}

async fn launch(state_dir: &StateDir, lock: &File, plan: Plan, progress: &Progress) -> Result<()> {
    let keeper_log = state_dir.dir.join("keeper.log");
    let spawn = || {
        // A keeper that inherited a lock or a pipe from a script would hold it for days.
        sandtest_agent::withhold_descriptors()?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        // `/proc/self/exe` still works after an upgrade has replaced the program's file.
        let program = env::current_exe().ok().filter(|path| path.exists());
        tokio::process::Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()))
            .arg0(KEEPER_NAME)
            // The keeper ignores this argument. It shows the stack's name in `ps`.
            .arg(state_dir.name.as_str())
            .envs(absolute_paths())
            .envs(&plan.inherited)
            .envs(sandtest_logging::inherited_setting())
            .stdin(OwnedFd::from(theirs))
            // The keeper shares the lock until its start is over, so that nobody else starts the stack if we die.
            .stdout(lock.try_clone()?)
            .stderr(File::create(&keeper_log)?)
            .spawn()?;
        ours.set_nonblocking(true)?;
        UnixStream::from_std(ours)
    };
    let mut keeper = spawn().map_err(Error::io("start a keeper in", &state_dir.dir))?;
    let launch = Launch {
        name: state_dir.name.clone(),
        plan,
        authority_key: sandtest_egress::authority_key()?.into(),
    };
    let follow = async {
        sandtest_wire::send(&mut keeper, &launch).await?;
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
            let stderr = std::fs::read_to_string(&keeper_log).unwrap_or_default();
            Err(state_dir.error(format!("lost its keeper while starting ({error})\n{stderr}").trim_end()))
        }
    }
}

/// The environment variables that name files, with their paths made absolute, because a keeper's working
/// folder is `/`.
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

/// Shows the keeper's download progress in the launcher.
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
