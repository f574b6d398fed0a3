//! The handle through which front ends use a running stack.

mod connect;
mod faults;
mod observe;
mod saved;
mod up;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sandtest_sandbox::{Capabilities, Command, Connection, Process, Sandbox, View};
use sandtest_store::{Progress, Store};

pub use self::connect::Lease;
use self::connect::LeaseGuard;
pub use self::saved::{FrozenStack, ProcessSnapshot};
pub use self::up::UpOutcome;
use crate::api::Link;
use crate::engine::Engine;
use crate::state_dir::StateDir;
use crate::{Info, Name, Plan, Reset, ResetOutcome, Restarted, Result};

/// A sandbox with a project in it: set-up done, resources migrated, services ready.
///
/// The handle is the same for a throwaway stack, which lives in this process, and for a long-lived stack,
/// which lives in its keeper. Clones refer to the same stack.
#[derive(Clone)]
pub struct Stack(Arc<Shared>);

struct Shared {
    link: Link,
    info: Info,
    sandbox: Sandbox,
    lease: Mutex<Weak<LeaseGuard>>,
    /// How many consecutive calls of [`Stack::catch_up`] have found nothing new.
    empty_catch_ups: AtomicU32,
    has_stopped_servers: AtomicBool,
}

impl Stack {
    /// Starts a throwaway stack. It ends with [`Self::close`], its last clone, or this process.
    pub async fn start(plan: Plan, store: &Store, progress: &Progress) -> Result<Self> {
        Self::start_notifying(plan, store, progress, || ()).await
    }

    /// Like [`Self::start`], and calls `caches_built` once another stack would find all that it needs
    /// in the store. That is before the services start.
    pub async fn start_notifying(
        plan: Plan,
        store: &Store,
        progress: &Progress,
        caches_built: impl FnOnce() + Send,
    ) -> Result<Self> {
        let engine = Engine::start(plan, None, store, progress, Box::new(caches_built)).await?;
        let (info, sandbox) = (engine.info.clone(), engine.sandbox.clone());
        Ok(Self::new(Link::Local(engine), info, sandbox))
    }

    /// Connects to a long-lived stack that is running.
    pub async fn attach(name: &Name, store: &Store) -> Result<Self> {
        let (link, info, sandbox) = Link::attach(StateDir::new(store, name)).await?;
        Ok(Self::new(link, info, sandbox))
    }

    fn new(link: Link, info: Info, sandbox: Sandbox) -> Self {
        let (lease, empty_catch_ups, has_stopped_servers) = Default::default();
        Self(Arc::new(Shared { link, info, sandbox, lease, empty_catch_ups, has_stopped_servers }))
    }

    /// Ends a throwaway stack and waits until it is gone. A long-lived stack keeps running.
    pub async fn close(self) {
        if let Link::Local(engine) = &self.0.link {
            engine.close().await;
        }
    }

    /// The stack's description from the moment it became ready.
    pub fn info(&self) -> &Info {
        &self.0.info
    }

    /// Adapts `plan` to start replicas of this stack: they get its host variables and secrets, but no
    /// published ports or time limits.
    pub async fn replicate(&self, mut plan: Plan) -> Result<Plan> {
        plan.inherited = self.0.link.host_variables().await?;
        plan.drop_ports_and_limits();
        Ok(plan)
    }

    /// The sandbox that the stack runs in.
    pub fn sandbox(&self) -> &Sandbox {
        &self.0.sandbox
    }

    /// Connects to a port in the sandbox.
    pub async fn dial(&self, port: u16) -> Result<Connection> {
        Ok(self.sandbox().dial(port).await?)
    }

    /// The view that has the project. A restart replaces it, so do not cache it.
    pub async fn view(&self) -> Result<View> {
        Ok(self.sandbox().view_by_id(self.0.link.view_id().await?))
    }

    /// A command with the stack's variables, folder and user.
    pub fn command(&self, argv: impl IntoIterator<Item = impl Into<String>>) -> Command {
        let Info { env, workdir, user, .. } = self.info();
        Command::new(argv).envs(env).cwd(workdir).user(*user)
    }

    /// Like [`Self::command`], but it starts in the folder that [`Self::folder_for`] returns for `cwd`.
    pub fn command_in(&self, cwd: &Path, argv: impl IntoIterator<Item = impl Into<String>>) -> Command {
        self.command(argv).cwd(self.folder_for(cwd))
    }

    /// The working folder in the sandbox for a caller in the host folder `cwd`. It is `cwd` itself if both
    /// that and the stack's working folder are in the project, and otherwise the stack's working folder.
    pub fn folder_for(&self, cwd: &Path) -> PathBuf {
        let Info { root, workdir, .. } = self.info();
        let in_project = |folder: &PathBuf| root.as_ref().is_some_and(|root| folder.starts_with(root));
        match cwd.canonicalize() {
            Ok(cwd) if in_project(&cwd) && in_project(workdir) => cwd,
            _ => workdir.clone(),
        }
    }

    /// Starts a command in the [view](Self::view).
    pub async fn spawn(&self, command: Command) -> Result<Process> {
        Ok(self.view().await?.spawn(command).await?)
    }

    /// A new connection to the database, as the configured user.
    pub async fn database(&self) -> Result<tokio_postgres::Client> {
        let credentials = self.0.link.credentials().await?;
        Ok(sandtest_postgres::connect(self.sandbox(), &credentials)
            .await
            .map_err(sandtest_resource::Error::from)?)
    }

    /// The `psql` of the stack's Postgres, to add arguments to, and the view to run it in.
    ///
    /// On the host image, `psql` sees the project and starts in the [folder for](Self::folder_for) `cwd`.
    /// Another image may be unable to run it, so it then runs in the server's view.
    pub async fn psql(&self, cwd: &Path) -> Result<(View, Command)> {
        let (view, mut command) = self.0.link.psql().await?;
        command.cwd.get_or_insert_with(|| self.folder_for(cwd));
        Ok((self.sandbox().view_by_id(view), command))
    }

    /// Waits until no other handle holds the stack's lease, and takes it. Until it is dropped, the test runs,
    /// resets, snapshots and restarts of other handles wait.
    pub async fn lease(&self, progress: &Progress) -> Result<Lease> {
        if let Some(guard) = self.0.lease.lock().upgrade() {
            return Ok(Lease(guard));
        }
        let lease = self.0.link.lease(progress).await?;
        *self.0.lease.lock() = Arc::downgrade(&lease.0);
        Ok(lease)
    }

    /// Resets the resources' data, and restarts the services that have ended.
    pub async fn reset(&self, reset: Reset) -> Result<ResetOutcome> {
        let _lease = self.lease(&Progress::silent()).await?;
        self.0.link.reset(reset).await
    }

    /// Saves the resources' data under a name, for [`Reset::snapshot`].
    pub async fn snapshot(&self, name: &str) -> Result<()> {
        let _lease = self.lease(&Progress::silent()).await?;
        self.0.link.snapshot(name.to_owned()).await
    }

    /// Restarts one service, or all, on the project's current files.
    pub async fn restart(&self, service: Option<&str>) -> Result<Restarted> {
        let _lease = self.lease(&Progress::silent()).await?;
        self.0.link.restart(service.map(str::to_owned)).await
    }

    /// Asks the services to end, and copies out what they [collect](crate::Options::artifacts). The next
    /// [reset](Self::reset) starts them again.
    pub async fn stop_services(&self) -> Result<()> {
        self.0.link.stop_services().await
    }

    /// Kills the services and commands, and discards the files that they wrote. A [reset](Self::reset) must follow.
    pub async fn discard_files(&self) -> Result<()> {
        self.0.link.discard_files().await
    }

    /// Ends the services, the resources and the stubs for good, so that the caller can listen on their ports.
    /// Commands run on.
    pub async fn stop_servers(&self) -> Result<()> {
        self.0.has_stopped_servers.store(true, Ordering::Relaxed);
        self.0.link.stop_servers().await
    }

    /// Whether [`Self::stop_servers`] has been called on this handle or a clone.
    pub fn has_stopped_servers(&self) -> bool {
        self.0.has_stopped_servers.load(Ordering::Relaxed)
    }

    /// For a long-lived stack, a file in which its clients keep the requests that users have sent. It is removed
    /// with the stack.
    pub fn history_file(&self) -> Option<PathBuf> {
        match &self.0.link {
            Link::Local(_) => None,
            Link::Keeper(keeper) => Some(keeper.state_dir.dir.join("history.json")),
        }
    }

    /// The paths in the project at which a write does not reach the checkout.
    pub async fn private_paths(&self) -> Result<Vec<PathBuf>> {
        self.0.link.private_paths().await
    }

    /// Updates a throwaway stack to what `plan` would start on the project's current files. Returns `false`
    /// if that needs a new stack, and always for a long-lived stack.
    pub async fn refresh(&self, plan: Plan, progress: &Progress) -> Result<bool> {
        let Link::Local(engine) = &self.0.link else { return Ok(false) };
        Box::pin(engine.refresh(plan, progress)).await
    }

    /// Why the sandbox was evicted, if it was. Only a backend that runs it on another machine can tell an
    /// eviction from a crash.
    pub async fn eviction(&self) -> Option<String> {
        match &self.0.link {
            Link::Local(_) => self.0.sandbox.eviction().await,
            // A keeper ends with its sandbox. A keeper that was stopped on purpose records no exit reason.
            Link::Keeper(_) if Capabilities::of(self.info().backend).can_be_evicted => {
                let is_reachable = self.0.sandbox.listening_ports().await.is_ok();
                if is_reachable { None } else { self.0.sandbox.exit_reason() }
            }
            Link::Keeper(_) => None,
        }
    }
}
