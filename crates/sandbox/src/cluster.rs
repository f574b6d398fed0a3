//! Cluster operations other than running sandboxes. This module exists with or without the `kubernetes` feature.

use sandtest_spec::config::Kubernetes;

use crate::Error;

/// Deletes the pods that killed clients left in a namespace, and returns how many there were.
pub async fn prune(settings: &Kubernetes) -> Result<u64, Error> {
    cfg_select! {
        feature = "kubernetes" => sandtest_kubernetes::prune(settings).await.map_err(crate::pod::cluster_error),
        _ => {
            let _ = settings;
            Err(not_built())
        }
    }
}

/// Waits until the pods of sandboxes that were dropped, and not closed, have been deleted.
pub async fn await_deletions() {
    #[cfg(feature = "kubernetes")]
    sandtest_kubernetes::settle().await;
}

pub(crate) fn not_built() -> Error {
    let advice = "choose another backend, or build it without `--no-default-features`";
    Error::Backend(format!("this sandtest has no `kubernetes` feature: {advice}"))
}
