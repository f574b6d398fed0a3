//! Views: mount namespaces that the agent holds open.

mod build;
mod generated;
mod mounts;
mod overlay;
mod snapshot;
mod stage;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustix::mount::UnmountFlags;
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Context, Fault, ViewId, ViewPlan};

use self::stage::Scratch;
pub(crate) use self::stage::Stage;
use crate::sys;

pub(crate) struct Views {
    stage: Stage,
    open: Mutex<HashMap<ViewId, Arc<View>>>,
    /// Kept separately from the views, since a view may be dropped on a thread that is inside it.
    scratch: Mutex<HashMap<ViewId, Arc<Scratch>>>,
    created: AtomicU64,
}

impl Views {
    pub(crate) fn new(stage: Stage) -> Self {
        Self { stage, open: Mutex::default(), scratch: Mutex::default(), created: AtomicU64::new(0) }
    }

    pub(crate) async fn create(&self, plan: ViewPlan) -> Result<ViewId, Fault> {
        let id = ViewId(self.created.fetch_add(1, Ordering::Relaxed));
        self.build(id, plan).await?;
        Ok(id)
    }

    async fn build(&self, id: ViewId, plan: ViewPlan) -> Result<(), Fault> {
        let base = plan.base.map(|base| self.get(base)).transpose()?;
        let (stage, scratch) =
            self.stage.for_view(id, plan.base.and_then(|base| self.scratch.lock().get(&base).cloned()));
        let view = on_own_thread(move || build::build(&stage, base.as_deref(), &plan)).await?;
        self.open.lock().insert(id, Arc::new(view));
        self.scratch.lock().insert(id, Arc::new(scratch));
        Ok(())
    }

    pub(crate) fn get(&self, id: ViewId) -> Result<Arc<View>, Fault> {
        self.open.lock().get(&id).cloned().ok_or_else(|| Fault::new("use a view", "it has been closed"))
    }

    /// Once this returns, mounts that nothing else uses are gone and their layers are free.
    pub(crate) async fn remove(&self, id: ViewId) -> Result<(), Fault> {
        let view = self.open.lock().remove(&id);
        tokio::task::spawn_blocking(|| drop(view)).await.context("unmount a view")
    }

    /// Removes a view in which nothing runs any more, and gives back the memory that its writes took.
    pub(crate) async fn discard(&self, id: ViewId) -> Result<(), Fault> {
        self.remove(id).await?;
        let scratch = self.scratch.lock().remove(&id);
        tokio::task::spawn_blocking(|| drop(scratch)).await.context("remove a view's writes")
    }
}

pub(crate) struct View {
    plan: ViewPlan,
    mounts: File,
    identity: u64,
    /// An empty network, for a view that is offline.
    network: Option<Arc<File>>,
    /// The same mounts without `/proc`, made when files are first worked on.
    mounts_for_files: OnceLock<Result<File, Fault>>,
    /// The top of those mounts.
    root_for_files: OnceLock<OwnedFd>,
}

impl View {
    fn new(mounts: File, network: Option<Arc<File>>, plan: ViewPlan) -> Result<Self, Fault> {
        let identity = mounts.metadata().context("identify a view")?.ino();
        Ok(Self {
            plan,
            mounts,
            identity,
            network,
            mounts_for_files: OnceLock::new(),
            root_for_files: OnceLock::new(),
        })
    }

    /// The inode that `/proc/PID/ns/mnt` leads to for the view's processes.
    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    /// What a process must join to run in the view.
    pub(crate) fn namespaces(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.network.as_deref().into_iter().chain([&self.mounts]).map(File::as_fd)
    }

    /// The top folder of its files, once [`Self::with_files`] has run.
    pub(crate) fn root(&self) -> Option<&OwnedFd> {
        self.root_for_files.get()
    }

    /// Runs `work` on a thread whose root is the view's, so that plain paths cannot lead anywhere else.
    ///
    /// `/proc` is left out: to the agent, its links lead to the host.
    pub(crate) async fn with_files<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        on_own_thread(move || {
            let mounts = self.mounts_for_files.get_or_init(|| {
                enter(&self.mounts)?;
                let mounts = unshare_mounts()?;
                rustix::mount::unmount("/proc", UnmountFlags::DETACH).context("leave /proc out")?;
                let root = mounts::open_path(Path::new("/")).context("open a view")?;
                self.root_for_files.get_or_init(|| root);
                Ok(mounts)
            });
            enter(mounts.as_ref().map_err(Fault::clone)?)?;
            work()
        })
        .await
    }
}

/// Runs `work` on a new thread that may change its namespaces, since nothing else will run on it.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let (done, outcome) = tokio::sync::oneshot::channel();
    let thread = move || {
        let outcome = sys::unshare_directories().context("detach a thread").and_then(|()| work());
        // An exiting thread releases its mounts late, and the host may want to reuse their layers at once.
        stage::leave_view();
        done.send(outcome).map_err(|_| "the caller has gone").log_ignored();
    };
    std::thread::Builder::new().spawn(thread).context("start a thread")?;
    outcome.await.map_err(|_| Fault::new("finish", "the agent's thread panicked"))?
}

fn enter(mounts: &File) -> Result<(), Fault> {
    rustix::thread::move_into_link_name_space(mounts.as_fd(), None).context("enter a view")
}

/// Moves this thread to a copy of its mounts, and returns that namespace.
fn unshare_mounts() -> Result<File, Fault> {
    sys::unshare_mounts()
        .and_then(|()| File::open("/proc/thread-self/ns/mnt"))
        .context("create a mount namespace")
}
