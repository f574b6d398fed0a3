//! Builds views in a microVM, and takes the host's files back once no view shows them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sandtest_store::Store;
use sandtest_virtiofs::{ControlRequest, Export};
use sandtest_wire::agent::{Step, ViewId, ViewPlan};

use super::jail::Jail;
use super::server::FileServer;
use super::split::{FOLDER, Share, SplitPlan, split};
use crate::{Error, Fault, Sandbox, View};

#[derive(Debug)]
pub(super) struct Exports {
    jail: Jail,
    server: FileServer,
    store: PathBuf,
    created: AtomicU64,
    /// The lease of each view, by its id in the guest.
    leases: Mutex<HashMap<ViewId, Arc<Lease>>>,
}

/// What the host shows for one view of the guest's, and for those derived from it.
#[derive(Debug)]
struct Lease {
    /// The view with the host's mounts, if there are any, and the names of its shares.
    host_view: Option<(View, Vec<String>)>,
    base: Option<Arc<Lease>>,
}

impl Exports {
    pub(super) fn new(jail: Jail, server: FileServer, store: &Store) -> Self {
        let (created, leases) = Default::default();
        Self { jail, server, store: store.cache_dir().to_owned(), created, leases }
    }

    pub(super) async fn create_view(&self, guest: &Sandbox, plan: ViewPlan) -> Result<ViewId, Error> {
        let base = plan.base.and_then(|base| self.leases.lock().get(&base).cloned());
        let SplitPlan { shares, host, guest: plan } =
            split(plan, self.created.fetch_add(1, Ordering::Relaxed), &self.store)?;
        let mut lease = Lease { host_view: None, base };
        let created = async {
            if !shares.is_empty() {
                let view = self.mount(host, &shares).await?;
                lease.host_view =
                    Some((view.clone(), shares.iter().map(|share| share.name.clone()).collect()));
                self.export(&view, &shares).await?;
            }
            guest.send_plan(plan).await
        };
        let (created, lease) = (created.await, Arc::new(lease));
        let error = match created {
            Ok(id) => match self.leases.lock().entry(id) {
                Entry::Vacant(place) => return Ok(*place.insert_entry(lease).key()),
                Entry::Occupied(_) => Fault::new("build a view", "the guest gave it another's number").into(),
            },
            // When the machine has ended, the guest's handle has the exit reason.
            Err(Error::Lost(error)) => return Err(guest.lost(error)),
            Err(error) => error,
        };
        self.release(Some(lease)).await?;
        Err(error)
    }

    /// Withdraws a view's shares on the host. The guest is not trusted to have closed the view, and the
    /// layers that it wrote may be published next.
    pub(super) async fn close_view(&self, id: ViewId) -> Result<(), Error> {
        let lease = self.leases.lock().remove(&id);
        self.release(lease).await
    }

    async fn release(&self, mut next: Option<Arc<Lease>>) -> Result<(), Error> {
        while let Some(Lease { host_view, base }) = next.and_then(Arc::into_inner) {
            if let Some((view, names)) = host_view {
                self.server.request(ControlRequest::Withdraw(names)).await?;
                view.close(Duration::ZERO).await?;
            }
            next = base;
        }
        Ok(())
    }

    /// Makes the host's mounts. An error names the path that the plan asked for, not the share's path.
    async fn mount(&self, steps: Vec<Step>, shares: &[Share]) -> Result<View, Error> {
        self.jail.view.derive_by(steps).await.map_err(|mut error| {
            if let Error::Refused(Fault { action, .. }) = &mut error {
                for Share { name, target, .. } in shares {
                    *action = action.replace(&format!("{FOLDER}/{name}"), &target.to_string_lossy());
                }
            }
            error
        })
    }

    /// The file server cannot enter another view, but it can reach one through `/proc/PID/root` of a process
    /// in it. A second, idle server is started as that process.
    async fn export(&self, view: &View, shares: &[Share]) -> Result<(), Error> {
        let holder = view.spawn(Jail::file_server()).await?;
        let folder = format!("/proc/{}/root{FOLDER}", holder.control.pid().0);
        let export = |Share { name, live, .. }: &Share| Export {
            name: name.clone(),
            path: Path::new(&folder).join(name),
            live: *live,
        };
        self.server.request(ControlRequest::Export(shares.iter().map(export).collect())).await
    }
}
