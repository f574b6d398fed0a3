//! A pod's views. All see the same files, so a view is only a claim on folders and a mark on processes.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::process::{getegid, geteuid};
use sandtest_wire::agent::pod::{FIRST_VIEW, Launcher, Overridden, PodView};
use sandtest_wire::agent::{Context, Fault, Spawn, Step, User, ViewId, ViewPlan};

use super::folders::Folders;

pub(super) struct Views {
    open: Mutex<HashMap<ViewId, View>>,
    last: AtomicU64,
    folders: Arc<tokio::sync::Mutex<Folders>>,
}

#[derive(Clone, Default)]
pub(super) struct View {
    /// The folders that no unrelated view can have while this one is open.
    claimed: BTreeSet<PathBuf>,
    alias_user: Option<User>,
    launcher: Option<Launcher>,
}

impl Views {
    pub(super) fn new() -> Self {
        let open = Mutex::new([(FIRST_VIEW, View::default())].into());
        Self { open, last: AtomicU64::new(FIRST_VIEW.0), folders: Arc::default() }
    }

    pub(super) fn get(&self, id: ViewId) -> Result<View, Fault> {
        self.open.lock().get(&id).cloned().ok_or_else(|| Fault::new("use a view", "it has been closed"))
    }

    pub(super) fn remove(&self, id: ViewId) {
        self.open.lock().remove(&id);
    }

    /// Derives a view with no changes, which only separates a group of processes. A pod refuses any other plan.
    pub(super) fn derive(&self, plan: &ViewPlan) -> Result<ViewId, Fault> {
        let action = match (plan.base, plan.steps.first()) {
            _ if plan.offline => "take a view's network away".to_owned(),
            (Some(base), None) => return Ok(self.add(self.get(base)?)),
            (_, Some(Step::Mount(mount))) => format!("mount {}", mount.target.display()),
            (_, _) => "make a view read-only".to_owned(),
        };
        Err(Fault::new(action, "a pod has no mounts or namespaces of its own"))
    }

    pub(super) async fn create(&self, pod_view: PodView) -> Result<ViewId, Fault> {
        let mut folders = Arc::clone(&self.folders).lock_owned().await;
        let mut view = match pod_view.base {
            Some(base) => self.get(base)?,
            None => {
                View { alias_user: pod_view.user, launcher: pod_view.launcher.clone(), ..View::default() }
            }
        };
        for folder in pod_view.folders.iter().filter(|folder| !folder.shared) {
            if view.claimed.insert(folder.path.clone())
                && self.open.lock().values().any(|other| other.claimed.contains(&folder.path))
            {
                let action = format!("give a second view its own {}", folder.path.display());
                return Err(Fault::new(action, "a pod has one copy of each folder"));
            }
        }
        let filled = tokio::task::spawn_blocking(move || folders.fill(&pod_view).map(|()| folders));
        // The lock is held until the view is added, so that the next `create` sees its claims.
        let _folders = filled.await.context("fill a view's folders")??;
        Ok(self.add(view))
    }

    pub(super) async fn update_folders(&self, pod_view: PodView) -> Result<Vec<Overridden>, Fault> {
        let mut folders = Arc::clone(&self.folders).lock_owned().await;
        tokio::task::spawn_blocking(move || folders.update(&pod_view)).await.context("update the folders")?
    }

    fn add(&self, view: View) -> ViewId {
        let id = ViewId(self.last.fetch_add(1, Ordering::Relaxed) + 1);
        self.open.lock().insert(id, view);
        id
    }
}

impl View {
    /// The command as it has to be run here, unless it asks for what a pod cannot give.
    pub(super) fn adapt(self, mut spawn: Spawn) -> Result<Spawn, Fault> {
        let own = User { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        if spawn.user != own && Some(spawn.user) != self.alias_user {
            let action = format!("be user {}:{}", spawn.user.uid, spawn.user.gid);
            return Err(Fault::new(action, format_args!("a pod has only one, {}:{}", own.uid, own.gid)));
        }
        if spawn.apart {
            return Err(Fault::new("keep a command apart from the others", "a pod has only one user"));
        }
        if let Some(Launcher { argv, env }) = self.launcher {
            spawn.argv.splice(..0, argv);
            spawn.env.extend(env);
        }
        Ok(spawn)
    }
}
