//! The root file system of a new sandbox.

use sandtest_spec::config::Image;
use sandtest_stack::{Name, Plan, Snapshot};
use sandtest_store::images::Pull;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Opaque;
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::sandbox::images;

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Rootfs {
    #[serde(skip_serializing)]
    kind: Kind,
    reference: Option<String>,
    pull_policy: Option<PullPolicy>,
    path: Option<String>,
    path_or_name: Option<String>,
    upper_size_mib: Option<u64>,
    registry: Option<Opaque>,
    fstype: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Oci,
    Bind,
    Disk,
    Snapshot,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum PullPolicy {
    Always,
    IfMissing,
    Never,
}

/// Sets the plan's image from `rootfs`, or else from `image`. Fails if the agent may not read it.
pub(super) async fn take_into(
    call: &Call,
    rootfs: &mut Option<Rootfs>,
    image: &mut Option<String>,
    plan: &mut Plan,
) -> Result<()> {
    let needed = |argument: &str, value: &mut Option<String>| {
        value.take().ok_or_else(|| Failure::invalid(format!("this `rootfs.kind` needs `rootfs.{argument}`")))
    };
    plan.config.sandbox.image = match rootfs {
        None => images::parse(call, image.take().as_deref().unwrap_or("host"))?,
        Some(Rootfs { kind: Kind::Oci, reference, pull_policy, .. }) => {
            let image = images::parse(call, &needed("reference", reference)?)?;
            let pull = match pull_policy.take() {
                Some(PullPolicy::Always) => Pull::Always,
                Some(PullPolicy::Never) => Pull::Never,
                Some(PullPolicy::IfMissing) | None => Pull::IfMissing,
            };
            // Apply the pull policy now. The sandbox will then find the image in the store.
            sandtest_store::images::resolve(&call.store, &image, pull, &call.progress).await?;
            image
        }
        Some(Rootfs { kind: Kind::Bind, path, .. }) => {
            Image::Folder(call.settings.host_path(needed("path", path)?)?)
        }
        Some(Rootfs { kind: Kind::Snapshot, path_or_name, .. }) => {
            let snapshot = Snapshot::get(&call.store, &Name::new(&needed("pathOrName", path_or_name)?)?)?;
            call.confine(snapshot.plan.clone()).await?;
            let restored = snapshot.restored(&call.store).await?;
            plan.options.layers = restored.options.layers;
            restored.config.sandbox.image
        }
        Some(Rootfs { kind: Kind::Disk, .. }) => {
            return Err(Failure::unsupported("a disk as `rootfs`", "unpack it, and use `kind: \"bind\"`"));
        }
    };
    Ok(())
}
