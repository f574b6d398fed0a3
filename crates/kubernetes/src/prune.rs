//! Deletes what killed clients left in a namespace.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use sandtest_spec::config::Kubernetes;

use crate::Error;
use crate::cluster::Cluster;
use crate::pod_config::{LABEL, SANDBOX, START_SECONDS};
use crate::status::has_ended;

/// Deletes sandtest's pods that have ended, and those that nobody is waiting for. Returns how many.
pub async fn prune(settings: &Kubernetes) -> Result<u64, Error> {
    let cluster = Cluster::of(settings).await?;
    let ours = ListParams::default().labels(&format!("{}={}", LABEL.0, LABEL.1));
    let pods = cluster.call("list pods", || cluster.pods.list(&ours)).await?;
    let mut deleted = 0;
    for pod in pods.iter().filter(|pod| is_left_over(pod, Timestamp::now())) {
        deleted += u64::from(cluster.delete(pod.metadata.name.as_deref().unwrap_or_default()).await?);
    }
    Ok(deleted)
}

/// A running sandbox container always has a client, since it ends without one. A sidecar may keep the pod
/// running after that.
pub(crate) fn is_left_over(pod: &Pod, now: Timestamp) -> bool {
    let is_overdue = || {
        let allowed: i64 = pod.metadata.annotations.as_ref()?.get(START_SECONDS)?.parse().ok()?;
        Some(now.as_second() - pod.metadata.creation_timestamp.as_ref()?.0.as_second() > allowed)
    };
    pod.metadata.deletion_timestamp.is_none()
        && match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Succeeded" | "Failed") => true,
            Some("Pending") => is_overdue().unwrap_or(false),
            _ => has_ended(pod, SANDBOX),
        }
}
