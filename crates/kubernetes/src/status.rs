//! What the cluster's report on a pod means for us.

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateTerminated, Pod, PodStatus};
use sandtest_wire::agent::pod::UNCLAIMED;

use crate::pod_config::{HELPER, SANDBOX};

/// Reasons for a container to wait that do not pass by themselves.
const PERMANENT_WAIT_REASONS: [&str; 9] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "RegistryUnavailable",
    "SignatureValidationFailed",
    "ImageInspectError",
    "CreateContainerConfigError",
    "CreateContainerError",
];

/// Why a pod cannot be used. Each text is written to follow the pod's name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PodFailure {
    /// A new pod would fail in the same way.
    Unfit(String),
    /// It was taken away.
    Lost(String),
    /// A container gave up waiting for us.
    Unclaimed,
    /// A command did not start, for this reason. Its container may just have given up.
    ExecFailed(String),
}

impl PodFailure {
    /// The failure that a pod's status shows, if any. `pod` is `None` once it has been deleted.
    pub fn of(pod: Option<&Pod>, wait_for_nodes: bool) -> Option<Self> {
        let Some(pod) = pod else { return Some(Self::Lost("was deleted".into())) };
        let status = pod.status.as_ref()?;
        if let Some(why) = condition(status, "DisruptionTarget", "True") {
            return Some(Self::Lost(format!("was taken away: {why}")));
        }
        if pod.metadata.deletion_timestamp.is_some() {
            return Some(Self::Lost("was deleted".into()));
        }
        let why = || describe(status.reason.as_deref(), status.message.as_deref());
        match status.reason.as_deref() {
            None => {}
            Some("DeadlineExceeded") => return Some(Self::Lost("reached its `deadline`".into())),
            Some("Evicted" | "NodeLost" | "NodeShutdown" | "Terminated") => {
                return Some(Self::Lost(format!("was taken away: {}", why())));
            }
            Some(_) => return Some(Self::Unfit(format!("was refused by its node: {}", why()))),
        }
        if !wait_for_nodes && let Some(why) = unschedulable(status) {
            let help = "if the cluster adds nodes on demand, set `wait_for_nodes = true` under [kubernetes]";
            return Some(Self::Unfit(format!("cannot be scheduled: {why}\n{help}")));
        }
        states(status).find_map(|(container, state)| match (&state.waiting, &state.terminated) {
            (Some(waiting), _) => {
                let why = describe(waiting.reason.as_deref(), waiting.message.as_deref());
                let is_permanent =
                    PERMANENT_WAIT_REASONS.contains(&waiting.reason.as_deref()?) && !may_be_throttled(&why);
                is_permanent.then(|| Self::Unfit(format!("cannot start: {why}")))
            }
            (_, Some(ended)) if [HELPER, SANDBOX].contains(&container) => Self::of_end(container, ended),
            // A container that the cluster added matters only if its failure ends the pod.
            (_, Some(ended))
                if ended.exit_code != 0
                    && status.phase.as_deref() == Some("Failed")
                    && !has_ended(pod, SANDBOX) =>
            {
                let why = describe(ended.reason.as_deref(), ended.message.as_deref());
                Some(Self::Unfit(format!("was stopped by its container `{container}`: {why}")))
            }
            _ => None,
        })
    }

    fn of_end(container: &str, ended: &ContainerStateTerminated) -> Option<Self> {
        let why = describe(ended.reason.as_deref(), ended.message.as_deref());
        Some(match (container, ended.exit_code) {
            (HELPER, 0) => return None,
            (_, code) if code == i32::from(UNCLAIMED) => Self::Unclaimed,
            _ if ended.reason.as_deref() == Some("OOMKilled") => {
                Self::Unfit("was killed for going over its memory limit".into())
            }
            (_, 137) => Self::Lost("was killed".into()),
            (HELPER, _) => Self::Unfit(format!(
                "could not receive the agent: {why}\nset `helper_image` under [kubernetes] to an image with `sh` and `tar`"
            )),
            (_, 0) => Self::Lost("lost its connection".into()),
            (_, code) => Self::Unfit(format!("ended with code {code}: {why}")),
        })
    }

    pub fn into_text(self) -> String {
        match self {
            Self::Unfit(text) | Self::Lost(text) => text,
            Self::ExecFailed(why) => format!("could not run a command: {why}"),
            Self::Unclaimed => "gave up waiting for this client to connect".into(),
        }
    }
}

/// A kubelet refuses to pull too many images in one second, and tries again later. Before 1.32, a
/// back-off ends with the image's name and gives no cause; any other shows again at the next attempt.
fn may_be_throttled(why: &str) -> bool {
    why.contains("pull QPS exceeded")
        || (why.starts_with("ImagePullBackOff") && why.matches('"').count() == 2 && why.ends_with('"'))
}

pub(crate) fn is_running(pod: Option<&Pod>, container: &str) -> bool {
    let mut states = pod.and_then(|pod| pod.status.as_ref()).into_iter().flat_map(states);
    states.any(|(name, state)| name == container && state.running.is_some())
}

pub(crate) fn has_ended(pod: &Pod, container: &str) -> bool {
    pod.status.iter().flat_map(states).any(|(name, state)| name == container && state.terminated.is_some())
}

/// A pod that has no probe is unready only when the cluster has lost touch with its node.
pub(crate) fn is_unready(pod: Option<&Pod>) -> bool {
    pod.and_then(|pod| condition(pod.status.as_ref()?, "Ready", "False")).is_some()
}

fn states(status: &PodStatus) -> impl Iterator<Item = (&str, &ContainerState)> {
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.filter_map(|container| Some((container.name.as_str(), container.state.as_ref()?)))
}

/// A pod that is held back by a gate, or for which others are being moved away, will get its node.
fn unschedulable(status: &PodStatus) -> Option<String> {
    condition(status, "PodScheduled", "False")
        .filter(|why| why.starts_with("Unschedulable") && status.nominated_node_name.is_none())
}

fn condition(status: &PodStatus, kind: &str, value: &str) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    let found = conditions.find(|condition| condition.type_ == kind && condition.status == value)?;
    Some(describe(found.reason.as_deref(), found.message.as_deref()))
}

/// Joins a reason and a message. Control characters are escaped, since a container writes its own last message.
fn describe(reason: Option<&str>, message: Option<&str>) -> String {
    let parts: Vec<_> = [reason, message].into_iter().flatten().map(str::trim).collect();
    sandtest_spec::escape_controls(&parts.join(": ")).into()
}
