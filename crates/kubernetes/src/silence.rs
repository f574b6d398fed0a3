//! Tells a pod that is slow from one that is gone. A node that dies closes no connection.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::status::{Trouble, is_unready};

/// How often a pod's owner has to ask its agent something, whether or not the last answer has come.
pub const HEARTBEAT: Duration = Duration::from_secs(15);
/// After this many heartbeats in silence, the cluster is asked.
const DOUBTFUL: u32 = 2;
/// After this many, the connection must be dead, whatever the cluster says.
const HOPELESS: u32 = 20;

/// Waits until a pod from which nothing is `heard` has to be given up, and says why.
///
/// It counts heartbeats and not time, so that a pause of this process is not held against the pod.
pub(crate) async fn outlast(
    cluster: &Cluster,
    name: &str,
    heard: &AtomicBool,
    heartbeat: Duration,
) -> Trouble {
    let mut silent = 0;
    while silent < HOPELESS {
        sleep(heartbeat).await;
        silent = if heard.swap(false, Ordering::Relaxed) { 0 } else { silent + 1 };
        if silent >= DOUBTFUL
            && let Ok(Ok(pod)) = timeout(HEARTBEAT, cluster.pods.get_opt(name)).await
        {
            if let Some(trouble) = Trouble::of(pod.as_ref(), true) {
                return trouble;
            } else if is_unready(pod.as_ref()) {
                return Trouble::Lost("is on a node that has stopped responding".into());
            }
        }
    }
    Trouble::Lost(format!("has been silent for {}", humantime::format_duration(heartbeat * HOPELESS)))
}
