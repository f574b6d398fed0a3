use std::path::{Path, PathBuf};

use sandtest_wire::agent::Start;

use crate::{Backend, Limits, switch};

/// How to start a sandbox.
#[derive(Clone, Debug)]
pub struct Options {
    /// What isolates it.
    pub backend: Backend,
    /// Its host name.
    pub hostname: String,
    /// Ceilings, in force where the machine allows. See [`Sandbox::limits`](crate::Sandbox::limits).
    pub limits: Limits,
    /// Outside ports to catch on a kernel that cannot catch them all.
    pub declared_ports: Vec<u16>,
    /// The sandtest binary to run as the agent. By default, this process's own.
    pub agent: Option<PathBuf>,
    /// Keeps throwaway writes on the store's disk, even where they could be kept in memory.
    pub scratch_on_disk: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            backend: Backend::default(),
            hostname: "sandbox".to_owned(),
            limits: Limits::default(),
            declared_ports: vec![25, 80, 443, 465, 587],
            agent: None,
            scratch_on_disk: false,
        }
    }
}

impl Options {
    pub(crate) fn agent_binary(&self) -> &Path {
        self.agent.as_deref().unwrap_or(Path::new("/proc/self/exe"))
    }

    /// The first request for an agent that keeps throwaway writes in memory and has no cgroup to read.
    pub(crate) fn start_request(&self) -> Start {
        Start {
            hostname: self.hostname.clone(),
            scratch: None,
            oom_events: None,
            declared_ports_only: switch::INTERCEPT_PORTS.is_on(),
            declared_ports: self.declared_ports.clone(),
        }
    }
}
