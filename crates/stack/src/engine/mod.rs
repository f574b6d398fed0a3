//! The engine owns a running stack. It lives in the process that started a throwaway stack, or in a keeper.

mod carry_over;
mod commands;
mod describe;
mod egress;
mod faults;
mod mount_plan;
mod preload;
mod psql;
mod reset;
mod resources;
mod restart;
mod saved;
mod service_specs;
mod staleness;
mod start;
mod state;
mod status;
mod stop;
#[cfg(test)]
mod tests;
mod trace;
mod workspace;

use indexmap::IndexMap;
use parking_lot::Mutex;
use sandtest_sandbox::{Sandbox, View};
use sandtest_spec::Stub;
use tokio::task::JoinSet;

use self::resources::Resources;
pub(crate) use self::saved::SavedEngine;
use self::workspace::Workspace;
use crate::log::Log;
use crate::network::Network;
use crate::services::Services;
use crate::staleness::Fingerprint;
use crate::state_dir::StateDir;
use crate::{Fault, Info, Plan};

pub(crate) struct Engine {
    pub info: Info,
    pub sandbox: Sandbox,
    pub network: Network,
    plan: Plan,
    /// The inputs that the stack read at its start.
    fingerprint: Fingerprint,
    /// `None` for a throwaway stack.
    state_dir: Option<StateDir>,
    log: Log,
    services: Services,
    /// The stubs that a front end has added to those of the configuration.
    added_stubs: Mutex<Vec<Stub>>,
    /// Those in force, by the name of their service or resource.
    faults: Mutex<IndexMap<String, Fault>>,
    /// Where new commands run: the base view, or after a restart one that is derived from it.
    view: Mutex<View>,
    state: tokio::sync::RwLock<State>,
    /// The tasks that serve outbound connections and published ports.
    tasks: Mutex<JoinSet<()>>,
}

/// The state that a reset or restart needs exclusive access to.
struct State {
    workspace: Workspace,
    resources: Resources,
}

impl Engine {
    fn view(&self) -> View {
        self.view.lock().clone()
    }
}
