//! Tells a pod that is slow from one that is gone. A node that dies closes no connection.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::status::{PodFailure, is_unready};

/// How often a pod's owner must send its agent a request, whether or not the last reply has come.
pub const HEARTBEAT: Duration = Duration::from_secs(15);
/// After this many heartbeats in silence, the cluster is asked.
const CHECK_AFTER: u32 = 2;
/// After this many, the connection must be dead, whatever the cluster says.
const GIVE_UP_AFTER: u32 = 20;

/// Waits until a pod from which nothing is `heard` has to be given up, and says why.
///
/// It counts heartbeats and not time, so that a pause of this process is not held against the pod.
pub(crate) async fn wait_until_lost(
    cluster: &Cluster,
    name: &str,
    heard: &AtomicBool,
    heartbeat: Duration,
) -> PodFailure {
    let mut silent = 0;
    while silent < GIVE_UP_AFTER {
        sleep(heartbeat).await;
        silent = if heard.swap(false, Ordering::Relaxed) { 0 } else { silent + 1 };
        if silent >= CHECK_AFTER
            && let Ok(Ok(pod)) = timeout(HEARTBEAT, cluster.pods.get_opt(name)).await
        {
            if let Some(failure) = PodFailure::of(pod.as_ref(), true) {
                return failure;
            } else if is_unready(pod.as_ref()) {
                return PodFailure::Lost("is on a node that has stopped responding".into());
            }
        }
    }
    PodFailure::Lost(format!("has been silent for {}", humantime::format_duration(heartbeat * GIVE_UP_AFTER)))
}
