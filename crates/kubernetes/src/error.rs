use std::error::Error as _;

/// Why the cluster did not give us a pod. Its text is the whole message.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No cluster is configured, or its configuration cannot be used.
    #[error("cannot find a Kubernetes cluster: {0}\nset KUBECONFIG, or `context` under [kubernetes]")]
    NoCluster(String),
    /// A call to the API server failed for good.
    #[error("cannot {action} in namespace `{namespace}`: {reason}")]
    Call {
        /// What was tried.
        action: &'static str,
        /// Where.
        namespace: String,
        /// What the server or the network said.
        reason: String,
    },
    /// The pod cannot run, and a new pod would fail in the same way.
    #[error("pod {pod} {problem}")]
    Unfit {
        /// Its name.
        pod: String,
        /// What the cluster said of it.
        problem: String,
    },
    /// The pod was taken away while it started.
    #[error("pod {pod} {reason}")]
    Lost {
        /// Its name.
        pod: String,
        /// What the cluster said of it.
        reason: String,
    },
}

/// What went wrong, without the names of the types that passed it on.
pub(crate) fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code == 403 && status.message.contains(" cannot ") => {
            format!(
                "{}\nthe Role in deploy/kubernetes.yaml has the rights that sandtest needs",
                status.message
            )
        }
        kube::Error::Api(status) if status.message.is_empty() => format!("HTTP status {}", status.code),
        kube::Error::Api(status) => status.message.clone(),
        kube::Error::Service(_) | kube::Error::HyperError(_) => {
            let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
            format!("the API server cannot be reached: {}", root.unwrap_or(error))
        }
        other => other.to_string(),
    }
}
