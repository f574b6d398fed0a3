//! Connects a sandbox's outbound traffic to the egress proxy, and logs the calls.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandtest_egress::{
    Cursor, Destination, Egress, File, Journal, LocalServer, OLLAMA_PORT, Page, Policy, Reach, Secret,
};
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{ExtraFile, Sandbox, Stream};
use tokio::task::JoinSet;

use crate::log::Log;
use crate::{NETWORK, Plan, Routes};

/// The egress proxy of one sandbox, whose calls are also copied to the log.
#[derive(Clone)]
pub(crate) struct Network {
    pub egress: Egress,
    log: Log,
    routes: Arc<Routes>,
    /// How far the calls have been copied to the log.
    logged: Arc<Mutex<Cursor>>,
}

impl Network {
    pub fn new(egress: Egress, log: Log) -> Self {
        Self { egress, log, routes: Arc::default(), logged: Arc::default() }
    }

    /// The network of a restored stack, whose `log` has the calls that `egress` has had so far.
    pub fn resumed(plan: &Plan, egress: Egress, log: Log) -> Self {
        Self {
            logged: Arc::new(egress.calls().cursor().into()),
            routes: Routes::of(&plan.config).into(),
            egress,
            log,
        }
    }

    /// The network that `[network]` and `[secrets]` describe.
    pub fn configured(plan: &Plan, log: Log) -> Self {
        let secrets = plan.config.secrets.iter().map(|(name, secret)| Secret {
            name: name.clone(),
            value: plan.host_variable(name),
            hosts: secret.hosts.clone(),
        });
        let egress = Egress::with_common_authority(
            Policy::new(&plan.config.network.allow, reach(plan)),
            secrets.collect(),
        );
        Self { routes: Routes::of(&plan.config).into(), ..Self::new(egress, log) }
    }

    /// Has the names of the stack's services and resources lead to them.
    pub async fn add_names(&self, sandbox: &Sandbox) -> Result<(), sandtest_sandbox::Error> {
        if self.routes.local.is_empty() { Ok(()) } else { sandbox.set_local_hosts(&self.routes.local).await }
    }

    /// Has the calls to Ollama's port come to the stubs, if one is for them and the port is not a service's.
    pub async fn intercept_ollama(
        &self,
        plan: &Plan,
        sandbox: &Sandbox,
    ) -> Result<(), sandtest_sandbox::Error> {
        let is_taken = plan.config.services.values().any(|service| service.port == Some(OLLAMA_PORT));
        if !is_taken && self.egress.stubs_ollama() { sandbox.intercept(OLLAMA_PORT).await } else { Ok(()) }
    }

    /// Serves the sandbox's outbound connections for as long as `tasks` lives.
    pub fn serve(&self, sandbox: &Sandbox, tasks: &mut JoinSet<()>) {
        let (egress, routes, sandbox) = (self.egress.clone(), self.routes.clone(), sandbox.clone());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            // Accepting fails only when the sandbox has ended, which the sandbox's owner detects separately.
            while let Ok((destination, stream)) = sandbox.accept_outbound().await {
                let (egress, destination) =
                    (egress.clone(), Destination::new(&destination.host, destination.port));
                let local = routes
                    .stand_in(&destination.host, destination.port)
                    .map(|port| local_server(&sandbox, port));
                connections
                    .spawn(async move { egress.serve_with(destination, stream, Stream::reset, local).await });
                while connections.try_join_next().is_some() {}
            }
        });
        let network = self.clone();
        tasks.spawn(async move {
            loop {
                network.egress.calls().wait(network.catch_up()).await;
            }
        });
    }

    /// Copies new calls to the log, and returns the cursor after the last call.
    pub fn catch_up(&self) -> Cursor {
        let mut logged = self.logged.lock();
        let page = self.egress.calls().since(*logged);
        self.log.append(
            NETWORK,
            page.entries.iter().map(|call| sandtest_spec::escape_controls(&call.to_string()).into()),
        );
        *logged = page.next;
        page.next
    }

    /// Clears the stubs and the recording that a test run has left, even if that run was killed.
    pub fn clear_test_run(&self) {
        self.egress.set_stubs(Vec::new(), None);
        self.egress.cancel_recording();
    }
}

fn local_server(sandbox: &Sandbox, port: u16) -> LocalServer {
    let sandbox = sandbox.clone();
    LocalServer::new(move || {
        let sandbox = sandbox.clone();
        async move { Ok(sandbox.dial(port).await?) }
    })
}

pub(crate) fn reach(plan: &Plan) -> Reach {
    if plan.options.public_only { Reach::Public } else { Reach::Private }
}

/// Converts certificate files to the form that a view takes.
pub(crate) fn extra_files(files: Vec<File>) -> Vec<ExtraFile> {
    let text = |File { path, contents }| ExtraFile {
        path,
        contents: String::from_utf8_lossy(&contents).into_owned(),
    };
    files.into_iter().map(text).collect()
}

/// A batch of the entries after `since`, once there is one or `wait` has passed.
pub(crate) async fn read<T: Clone>(journal: &Journal<T>, since: Cursor, wait: Option<Duration>) -> Page<T> {
    if let Some(wait) = wait {
        tokio::time::timeout(wait, journal.wait(since)).await.log_ignored();
    }
    journal.batch_since(since)
}
