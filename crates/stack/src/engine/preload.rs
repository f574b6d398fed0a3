//! The part of a start that comes first for a plan with [`preload`](crate::preload).

use std::sync::Arc;

use sandtest_egress::Egress;
use sandtest_sandbox::{MountSource, ViewSpec, Writes};
use sandtest_store::Key;

use super::mount_plan::MountPlan;
use crate::preload::{Attempt, Discarded, Environment, Hook, Preloaded};
use crate::resolved::Resolved;
use crate::setup::PreparedProject;
use crate::wait::blocking;
use crate::{Preloads, Result};

pub(super) struct Preload {
    pub mount_plan: Arc<MountPlan>,
    pub attempt: Attempt,
    /// The sandbox to start in, unless it is to be a new one.
    pub restored: Option<Preloaded>,
}

impl Preload {
    /// The view is planned before there is a sandbox, since it decides whether a saved one will do.
    pub async fn new(
        preloads: &Preloads,
        resolved: &Arc<Resolved>,
        prepared: PreparedProject,
        egress: &Egress,
        discarded: Option<Discarded>,
    ) -> Result<Self> {
        let mount_plan =
            Arc::new(MountPlan::new(resolved, prepared, egress, resolved.plan.may_stub()).await?);
        let planned = mount_plan.clone();
        let environment = blocking(move || Ok(environment(&planned))).await?;
        let (attempt, restored) = preloads.attempt(environment, mount_plan.prepared.stamp(), discarded).await;
        Ok(Self { mount_plan, attempt, restored })
    }
}

/// It blocks.
fn environment(mount_plan: &MountPlan) -> Environment {
    let MountPlan { resolved, prepared, service_specs, .. } = mount_plan;
    let (view, sandbox) =
        (mount_plan.view(Writes::Discard, Writes::Discard), resolved.plan.sandbox_options());
    let mut key = Key::builder("preload");
    key.add_key(resolved.key()).add_all(prepared.steps.iter().map(|step| step.entry.id().to_string()));
    key.add(format!("{:?}", (&sandbox, ViewSpec { files: Vec::new(), ..view.clone() })));
    for file in &view.files {
        key.add_path(&file.path).add(&file.contents);
    }
    let mut hooks = Vec::new();
    for (index, spec) in service_specs.iter().enumerate().filter(|(_, spec)| spec.service.preload) {
        key.add(&spec.name).add(format!("{:?}", spec.command));
        hooks.push(Hook::new(index, &spec.name, spec.service.timeout));
    }
    let mounts = resolved.mounts.iter().filter(|mount| matches!(mount.source, MountSource::Host(_)));
    let project = resolved.root.iter().chain(mounts.map(|mount| &mount.target)).cloned().collect();
    let shadows = prepared.steps.iter().flat_map(|step| &step.shadows);
    let layers = shadows.filter_map(|path| Some(resolved.root.as_ref()?.join(path))).collect();
    Environment { key: key.finish(), store: resolved.store.clone(), sandbox, view, hooks, project, layers }
}
