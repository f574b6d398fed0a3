//! Building the views of a saved sandbox again.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering;

use futures_util::future::try_join_all;
use sandtest_wire::agent::{Entry, Fault, Lower, Overlay, Source, Step, Upper, ViewId, ViewPlan};

use super::{View, Views};

impl Views {
    /// The plans of the open views, and the id of the next. It fails unless all their writes are in the stage.
    pub(crate) fn export(&self) -> Result<(Vec<(ViewId, ViewPlan)>, u64), Fault> {
        let refusal = |reason: &str| Fault::new("save the files", reason);
        if self.stage.writes_to_host() {
            return Err(refusal("that needs Linux 6.6, which keeps a sandbox's writes in memory"));
        }
        let open = self.open.lock();
        let mut plans: Vec<_> =
            open.iter().map(|(id, view)| (*id, without_contents(view.plan.clone()))).collect();
        plans.sort_by_key(|(id, _)| id.0);
        for (_, plan) in &plans {
            if plan.base.is_some_and(|base| !open.contains_key(&base)) {
                return Err(refusal("a view has outlived its base"));
            }
            for step in &plan.steps {
                if let Step::Mount(mount) = step
                    && let Source::Memory(_)
                    | Source::Overlay(Overlay { upper: Some(Upper::Folder { .. }), .. }) = mount.source
                    && !mount.read_only
                {
                    return Err(refusal(&format!("{} is a mount of its own", mount.target.display())));
                }
            }
        }
        Ok((plans, self.created.load(Ordering::Relaxed)))
    }

    /// Builds what [`Self::export`] returned in another sandbox, whose stage has been restored in this one.
    pub(crate) async fn import(&self, plans: Vec<(ViewId, ViewPlan)>, next_id: u64) -> Result<(), Fault> {
        self.created.store(next_id, Ordering::Relaxed);
        let (independent, derived): (Vec<_>, Vec<_>) =
            plans.into_iter().partition(|(_, plan)| plan.base.is_none());
        try_join_all(independent.into_iter().map(|(id, plan)| self.build(id, plan))).await?;
        for (id, plan) in derived {
            self.build(id, plan).await?;
        }
        Ok(())
    }
}

/// The files that a plan spells out are restored with the stage, and some are large.
fn without_contents(mut plan: ViewPlan) -> ViewPlan {
    for step in &mut plan.steps {
        let Step::Mount(mount) = step else { continue };
        match &mut mount.source {
            Source::File(contents) => contents.clear(),
            Source::Overlay(overlay) => {
                for layer in &mut overlay.lower {
                    // An empty layer may be left out of its overlay, so one entry has to stay.
                    if let Lower::Generated(entries) = layer
                        && let Some((path, _)) = entries.pop()
                    {
                        *entries = vec![(path, Entry::Whiteout)];
                    }
                }
            }
            _ => {}
        }
    }
    plan
}

impl View {
    /// The agent's descriptor of its mount namespace.
    pub(crate) fn mount_namespace(&self) -> RawFd {
        self.mounts.as_raw_fd()
    }
}
