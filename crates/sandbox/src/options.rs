use std::path::{Path, PathBuf};

use sandtest_spec::config::{self, Allow, Config, SMTP_PORT};
use sandtest_wire::agent::Start;

use crate::{Backend, Error, Limits, cluster, switch};

/// How to start a sandbox.
#[derive(Clone, Debug)]
pub struct Options {
    /// What isolates it.
    pub backend: Backend,
    /// Its host name.
    pub hostname: String,
    /// Limits, in force where the machine allows. See [`Sandbox::limits`](crate::Sandbox::limits).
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
    /// The backend, limits and ports that `config` asks for.
    pub fn for_config(config: &Config) -> Self {
        let Config { sandbox, network, secrets, kubernetes, .. } = config;
        let limits = Limits { memory: sandbox.memory, cpus: sandbox.cpus, processes: sandbox.processes };
        let mut options = Self { limits, ..Self::default() };
        options.backend = match sandbox.backend {
            config::Backend::Namespace => Backend::Namespace,
            config::Backend::Microvm => Backend::Microvm,
            config::Backend::Kubernetes => {
                options.declared_ports.extend(&kubernetes.ports);
                Backend::Kubernetes(kubernetes.clone().into())
            }
        };
        let allowed = network.allow.iter().filter_map(|allow| match allow {
            Allow::Public => None,
            Allow::HostLoopback(port) => Some(*port),
            Allow::Host(pattern) => pattern.port,
        });
        let secret = secrets.values().flat_map(|secret| &secret.hosts).filter_map(|pattern| pattern.port);
        options.declared_ports.extend(allowed.chain(secret).chain([SMTP_PORT]));
        options.declared_ports.sort_unstable();
        options.declared_ports.dedup();
        options
    }

    /// The options of a sandbox on this machine, in which to build what is cached for this one.
    #[must_use]
    pub fn for_building(self) -> Self {
        match self.backend {
            Backend::Namespace | Backend::Microvm => self,
            Backend::Kubernetes(_) => Self { backend: Backend::Namespace, ..self },
        }
    }

    /// Fails if this build of sandtest lacks the backend.
    pub fn check_built(&self) -> Result<(), Error> {
        match self.backend {
            Backend::Kubernetes(_) if !cfg!(feature = "kubernetes") => Err(cluster::not_built()),
            _ => Ok(()),
        }
    }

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
