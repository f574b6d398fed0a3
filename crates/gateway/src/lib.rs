//! Leads a test runner's connections to whichever stack is current.
//!
//! A runner outlives the stacks of its cases, and so do the connections in its pools. When the stack changes, the
//! [`Gateway`] keeps each idle connection to Postgres, MySQL or Valkey open. It logs in to the new server, and
//! repeats the commands that set the connection up. Other connections are reset, which their clients expect.

mod connection;
mod frames;
mod mysql;
mod postgres;
mod protocol;
mod valkey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sandtest_sandbox::{Connection, Destination, Sandbox};
use sandtest_spec::Config;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The way from one test runner to its stack. Clones share it.
#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    config: Arc<Config>,
    /// By the name of the resource.
    resources: BTreeMap<&'static str, Route>,
    services: Route,
    outside: Route,
    /// The connections that wait for notifications, and so must be resumed before the next case starts.
    resuming: TaskTracker,
    is_used: AtomicBool,
    was_active: AtomicBool,
    is_in_setup: AtomicBool,
}

/// The way to one part of the stack.
#[derive(Default)]
struct Route {
    /// `None` between two stacks.
    target: watch::Sender<Option<Target>>,
    is_used: AtomicBool,
    /// The connections whose open transaction has rows from set-up.
    setup_transactions: TaskTracker,
}

/// Where the runner has connected or sent anything since [`Gateway::clear_usage`].
pub struct Usage {
    /// Anywhere at all.
    pub any: bool,
    /// To a service.
    pub services: bool,
    /// To these resources, not counting a transaction that has rows from set-up.
    pub resources: Vec<&'static str>,
}

#[derive(Clone)]
struct Target {
    sandbox: Sandbox,
    detached: CancellationToken,
    /// The connections that lead to it.
    users: TaskTracker,
}

impl Gateway {
    /// A gateway whose connections wait for the first [`attach`](Self::attach).
    pub fn new(config: Arc<Config>) -> Self {
        let resources = config.resources().map(|resource| (resource.name, Route::default())).collect();
        let (services, outside, resuming, is_used, was_active) = Default::default();
        let is_in_setup = true.into();
        Self(Arc::new(Shared {
            config,
            resources,
            services,
            outside,
            resuming,
            is_used,
            was_active,
            is_in_setup,
        }))
    }

    /// Serves a connection of the runner until it ends. `first_bytes` have been read from it already.
    pub async fn forward(&self, client: Connection, destination: Destination, first_bytes: Vec<u8>) {
        let Destination { host, port } = &destination;
        let is_local = self.0.config.local_hosts().iter().any(|local| local.pattern.matches(host, *port));
        let destination = if is_local { Destination::loopback(*port) } else { destination };
        connection::serve(&self.0, client, &destination, first_bytes).await;
    }

    /// Leads the connections that wait for a stack to `sandbox`.
    pub async fn attach(&self, sandbox: &Sandbox) {
        for route in self.0.routes(&[]).into_iter().filter(|route| route.target.borrow().is_none()) {
            let (detached, users) = Default::default();
            route.target.send_replace(Some(Target { sandbox: sandbox.clone(), detached, users }));
        }
        self.0.resuming.close();
        self.0.resuming.wait().await;
    }

    /// Waits until no connection leads to the sandbox, but for those to the resources in `except`. The runner's
    /// traffic then waits for the next one.
    pub async fn detach(&self, except: &[&str]) {
        let targets: Vec<_> =
            self.0.routes(except).into_iter().filter_map(|route| route.target.send_replace(None)).collect();
        for Target { detached, users, .. } in targets {
            detached.cancel();
            users.close();
            users.wait().await;
        }
    }

    /// What the runner has used.
    pub fn usage(&self) -> Usage {
        let Shared { is_used, services, .. } = &*self.0;
        Usage {
            any: is_used.load(Ordering::Relaxed),
            services: services.is_used.load(Ordering::Relaxed),
            resources: self.0.resources_where(|route| route.is_used.load(Ordering::Relaxed)),
        }
    }

    /// Whether the runner has used anything since the last call of this.
    pub fn take_activity(&self) -> bool {
        self.0.was_active.swap(false, Ordering::Relaxed)
    }

    /// Counts what the runner has had done in another way, such as a step.
    pub fn note_use(&self) {
        self.0.note_use();
    }

    /// The same for something that a service may remember.
    pub fn note_use_of_services(&self) {
        self.note_use();
        self.0.services.is_used.store(true, Ordering::Relaxed);
    }

    /// Starts to count [usage](Self::usage) anew.
    pub fn clear_usage(&self) {
        self.0.is_used.store(false, Ordering::Relaxed);
        self.0.routes(&[]).into_iter().for_each(|route| route.is_used.store(false, Ordering::Relaxed));
    }

    /// Says whether the runner's traffic is set-up that several cases share.
    pub fn set_in_setup(&self, is_in_setup: bool) {
        self.0.is_in_setup.store(is_in_setup, Ordering::Relaxed);
    }

    /// The resources in which set-up has written rows in a transaction that is still open. A
    /// [`detach`](Self::detach) would lose them.
    pub fn setup_transactions(&self) -> Vec<&'static str> {
        self.0.resources_where(|route| !route.setup_transactions.is_empty())
    }
}

impl Shared {
    fn note_use(&self) {
        self.is_used.store(true, Ordering::Relaxed);
        self.was_active.store(true, Ordering::Relaxed);
    }

    fn route_to(&self, Destination { host, port }: &Destination) -> &Route {
        match self.config.resources().find(|resource| resource.port == *port) {
            _ if host != Destination::LOOPBACK => &self.outside,
            Some(resource) => &self.resources[resource.name],
            None => &self.services,
        }
    }

    fn routes(&self, except: &[&str]) -> Vec<&Route> {
        let resources = self.resources.iter().filter(|(name, _)| !except.contains(name));
        resources.map(|(_, route)| route).chain([&self.services, &self.outside]).collect()
    }

    fn resources_where(&self, wanted: impl Fn(&Route) -> bool) -> Vec<&'static str> {
        self.resources.iter().filter(|(_, route)| wanted(route)).map(|(name, _)| *name).collect()
    }
}
