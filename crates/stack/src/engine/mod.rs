//! The owner of a running stack. It lives in the process that started a throwaway stack, or in a keeper.

mod change;
mod commands;
mod database;
mod egress;
mod fingerprint;
mod mount_plan;
mod restart;
mod start;
mod status;
mod writes;

use std::sync::Arc;

use parking_lot::Mutex;
use sandtest_postgres::Postgres;
use sandtest_sandbox::{Exit, Sandbox, View};
use sandtest_spec::Stub;
use tokio::task::JoinSet;

use self::fingerprint::Fingerprint;
use self::mount_plan::MountPlan;
pub(crate) use self::writes::Writes;
use crate::keeper::StateDir;
use crate::log::Log;
use crate::network::Network;
use crate::services::Services;
use crate::{Error, Info, POSTGRES, Plan, Result, ServiceExit};

pub(crate) struct Engine {
    pub info: Info,
    pub sandbox: Sandbox,
    pub network: Network,
    plan: Plan,
    state_dir: Option<StateDir>,
    /// Only a long-lived stack has time to fall behind its files.
    fingerprint: Option<Fingerprint>,
    log: Log,
    services: Services,
    /// The stubs that a front end has added to those of the configuration.
    added_stubs: Mutex<Vec<Stub>>,
    /// Where new commands run: the base view, or after a restart one that is derived from it.
    view: Mutex<View>,
    state: tokio::sync::RwLock<State>,
    /// They serve outbound connections and published ports.
    tasks: Mutex<JoinSet<()>>,
}

/// What only one reset or restart at a time may change.
struct State {
    mount_plan: Arc<MountPlan>,
    root: Writes,
    project: Writes,
    /// The base view, then those from restarts, in which a user's shell may still run. It is empty
    /// only after the base could not be built again.
    views: Vec<View>,
    postgres: Option<Postgres>,
    /// Whether a full restore failed part-way, so that the next reset must be one too.
    half_restored: bool,
}

impl Engine {
    fn view(&self) -> View {
        self.view.lock().clone()
    }

    /// Logs why the sandbox ended, since no client may be connected to hear it.
    pub fn log_exit_reason(&self) {
        let reason = self.sandbox.exit_reason().unwrap_or_default();
        reason.lines().for_each(|line| self.log.append_text("sandbox", line));
    }
}

impl State {
    fn postgres(&mut self) -> Result<&mut Postgres> {
        self.postgres.as_mut().ok_or(Error::NoDatabase)
    }

    fn database(&self) -> Result<&Postgres> {
        self.postgres.as_ref().ok_or(Error::NoDatabase)
    }

    fn postgres_exit(&self) -> Option<ServiceExit> {
        self.postgres.as_ref()?.exited().map(exit_of_postgres)
    }
}

fn exit_of_postgres((exit, tail): (Exit, Vec<String>)) -> ServiceExit {
    ServiceExit { service: POSTGRES.into(), how: exit.to_string(), tail }
}
