//! Builds views in a microVM, and takes the host's files back once no view shows them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use sandtest_store::Store;
use sandtest_virtiofs::{Export, Order};
use sandtest_wire::agent::{Step, ViewId, ViewPlan};

use super::jail::Jail;
use super::server::FileServer;
use super::split::{FOLDER, Halves, Share, split};
use crate::{Error, Fault, Sandbox, View};

#[derive(Debug)]
pub(super) struct Exports {
    jail: Jail,
    server: FileServer,
    store: PathBuf,
    created: AtomicU64,
    /// By the guest's view.
    leases: Mutex<HashMap<ViewId, Arc<Lease>>>,
}

/// What the host shows for one view of the guest's, and for those derived from it.
#[derive(Debug)]
struct Lease {
    /// The host's half, if there is one, and the names of its shares.
    shown: Option<(View, Vec<String>)>,
    base: Option<Arc<Lease>>,
}

impl Exports {
    pub(super) fn new(jail: Jail, server: FileServer, store: &Store) -> Self {
        let (created, leases) = Default::default();
        Self { jail, server, store: store.cache_dir().to_owned(), created, leases }
    }

    pub(super) async fn create_view(&self, guest: &Sandbox, plan: ViewPlan) -> Result<ViewId, Error> {
        let base = plan.base.and_then(|base| self.leases.lock().get(&base).cloned());
        let Halves { shares, host, guest: plan } =
            split(plan, self.created.fetch_add(1, Ordering::Relaxed), &self.store)?;
        let mut lease = Lease { shown: None, base };
        let created = async {
            if !shares.is_empty() {
                let view = self.mount(host, &shares).await?;
                lease.shown = Some((view.clone(), shares.iter().map(|share| share.name.clone()).collect()));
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
            // When the machine has ended, its own stream knows why.
            Err(Error::Lost(error)) => return Err(guest.lost(error)),
            Err(error) => error,
        };
        self.give_up(Some(lease)).await.and(Err(error))
    }

    /// The guest's word that a view is closed is not enough: what it wrote may now be published.
    pub(super) async fn close_view(&self, id: ViewId) -> Result<(), Error> {
        let lease = self.leases.lock().remove(&id);
        self.give_up(lease).await
    }

    async fn give_up(&self, mut next: Option<Arc<Lease>>) -> Result<(), Error> {
        while let Some(Lease { shown, base }) = next.and_then(Arc::into_inner) {
            if let Some((view, names)) = shown {
                self.server.order(Order::Withdraw(names)).await?;
                view.close(Duration::ZERO).await?;
            }
            next = base;
        }
        Ok(())
    }

    /// A failure speaks of the path that the plan asked for.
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

    /// The server cannot enter another view, but it can look through a process that is in one. A
    /// second server, which is given no orders, is that process.
    async fn export(&self, view: &View, shares: &[Share]) -> Result<(), Error> {
        let holder = view.spawn(Jail::file_server()).await?;
        let folder = format!("/proc/{}/root{FOLDER}", holder.control.pid().0);
        let export = |Share { name, live, .. }: &Share| Export {
            name: name.clone(),
            path: Path::new(&folder).join(name),
            live: *live,
        };
        self.server.order(Order::Export(shares.iter().map(export).collect())).await
    }
}
