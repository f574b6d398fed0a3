//! A pod's life: created, given its agent, connected to, and deleted.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use sandtest_logging::LogIgnored;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::io::InspectWriter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::cluster::Cluster;
use crate::exec::Exec;
use crate::pod_config::{HELPER, SANDBOX};
use crate::status::{PodFailure, is_running};
use crate::{Error, HEARTBEAT, PodConfig, liveness, upload};

/// How long a container waits for us, in each attempt. The first is short, so that a client which is
/// killed as it starts leaves nothing running; the others are for a slow cluster.
const CONNECT_TIMEOUT_SECONDS: [u64; 3] = [7, 30, 120];
/// How long to wait for the cluster's status, which shows a container's end a moment after its stream does.
const REASON_TIMEOUT: Duration = Duration::from_secs(5);
/// A pod that could not be deleted in this time has still ended, and `prune` finds it.
const DELETE_TIMEOUT: Duration = Duration::from_secs(15);
const EVENT_POLL: Duration = Duration::from_secs(3);
/// How containerd and CRI-O report a missing runtime handler.
const NO_HANDLER: [&str; 2] = ["no runtime for", "failed to find runtime handler"];

/// Limits concurrent starts, since more uploads would share the same bandwidth and delay every pod.
static STARTING: Semaphore = Semaphore::const_new(32);
static DELETIONS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Waits until the pods that have been dropped are deleted.
pub async fn settle() {
    DELETIONS.close();
    DELETIONS.wait().await;
}

/// A pod whose agent runs. Dropping it deletes it.
pub struct Pod {
    cluster: Cluster,
    name: String,
    /// Why its stream ended, unless we ended it.
    eviction: Arc<OnceLock<String>>,
    hang_up: CancellationToken,
    is_deleted: OnceLock<()>,
}

impl Pod {
    /// Starts a pod, and joins `stream` to its agent.
    pub async fn start(pod_config: &PodConfig, stream: DuplexStream) -> Result<Self, Error> {
        let cluster = Cluster::of(&pod_config.settings).await?;
        let _permit = STARTING.acquire().await;
        let mut connect_timeouts = CONNECT_TIMEOUT_SECONDS.map(Duration::from_secs).into_iter().peekable();
        loop {
            let pod = Self::named(cluster.clone());
            let failure = match pod.bring_up(pod_config, connect_timeouts.next().unwrap_or_default()).await? {
                Ok(exec) => return Ok(pod.connected(exec, stream)),
                Err(PodFailure::Unclaimed | PodFailure::ExecFailed(_))
                    if connect_timeouts.peek().is_some() =>
                {
                    continue;
                }
                Err(failure) => failure,
            };
            return Err(match failure {
                PodFailure::Lost(reason) => Error::Lost { pod: pod.name.clone(), reason },
                other => Error::Unfit { pod: pod.name.clone(), problem: other.into_text() },
            });
        }
    }

    /// Why the pod is gone, if it is, as a sentence that names it.
    pub fn eviction(&self) -> Option<&str> {
        self.eviction.get().map(String::as_str)
    }

    /// Ends the pod's stream, because a request to its agent failed with `error`. Returns its
    /// [`eviction`](Self::eviction).
    pub async fn give_up(&self, error: impl fmt::Display) -> &str {
        if let Some(known) = self.eviction() {
            return known;
        }
        let reason = reason(&self.cluster, &self.name, &format!("stopped responding: {error}")).await;
        let reason = self.eviction.get_or_init(|| reason);
        self.hang_up.cancel();
        reason
    }

    /// Ends its stream, which ends the agent, and deletes it.
    pub async fn delete(&self) {
        if let Some(deletion) = self.deletion() {
            DELETIONS.spawn(deletion).await.log_ignored();
        }
    }

    fn deletion(&self) -> Option<impl Future<Output = ()> + use<>> {
        self.is_deleted.set(()).ok()?;
        self.hang_up.cancel();
        let (cluster, name) = (self.cluster.clone(), self.name.clone());
        Some(async move { drop(timeout(DELETE_TIMEOUT, cluster.delete(&name)).await) })
    }

    fn named(cluster: Cluster) -> Self {
        let name = format!("sandtest-{:012x}", fastrand::u64(..1 << 48));
        Self {
            cluster,
            name,
            eviction: Arc::default(),
            hang_up: CancellationToken::new(),
            is_deleted: OnceLock::new(),
        }
    }

    async fn bring_up(
        &self,
        pod_config: &PodConfig,
        connect_timeout: Duration,
    ) -> Result<Result<Exec, PodFailure>, Error> {
        let unfit = |problem: String| Error::Unfit { pod: self.name.clone(), problem };
        let manifest = pod_config.manifest(&self.name, connect_timeout);
        let manifest = manifest.map_err(|error| unfit(format!("cannot be described: {error}")))?;
        let agent = tokio::fs::File::open(&pod_config.agent_archive).await;
        let agent = agent.map_err(|error| unfit(format!("has no agent to run: {error}")))?;
        let steps = async {
            self.cluster.create(&manifest).await?;
            let receive = ["sh", "-c", upload::RECEIVE].map(String::from);
            let helper = match self.exec(pod_config, HELPER, &receive).await? {
                Ok(helper) => helper,
                failure => return Ok(failure),
            };
            let uploading = async {
                // If the upload fails, so does the helper container, whose status gives a better reason.
                upload::send(helper, pod_config, agent).await.log_ignored();
                std::future::pending().await
            };
            let relay = [pod_config.agent.as_slice(), &["relay".to_owned()]].concat();
            tokio::select! {
                never = uploading => never,
                exec = self.exec(pod_config, SANDBOX, &relay) => exec,
            }
        };
        let steps = async {
            tokio::select! {
                outcome = steps => outcome,
                why = self.missing_runtime(), if pod_config.settings.runtime_class.is_some() => {
                    Err(unfit(format!("cannot start: {why}")))
                }
            }
        };
        let allowed = pod_config.settings.start_timeout;
        let Ok(outcome) = timeout(allowed, steps).await else {
            let warning = self.cluster.last_warning(&self.name).await;
            let warning = warning.map(|warning| format!(": {warning}")).unwrap_or_default();
            let allowed = humantime::format_duration(allowed);
            return Err(unfit(format!("did not start within its `start_timeout` of {allowed}{warning}")));
        };
        outcome
    }

    /// A node that lacks a runtime class's handler says so in an event only, and tries for ever.
    async fn missing_runtime(&self) -> String {
        loop {
            tokio::time::sleep(EVENT_POLL).await;
            if let Some(warning) = self.cluster.last_warning(&self.name).await
                && NO_HANDLER.iter().any(|text| warning.contains(text))
            {
                return warning;
            }
        }
    }

    /// Runs a command in a container once that has started.
    async fn exec(
        &self,
        pod_config: &PodConfig,
        container: &str,
        command: &[String],
    ) -> Result<Result<Exec, PodFailure>, Error> {
        let Self { cluster, name, .. } = self;
        let waits = pod_config.settings.wait_for_nodes;
        let started = cluster.follow(name, |pod| match PodFailure::of(pod, waits) {
            None => is_running(pod, container).then_some(None),
            failure => Some(failure),
        });
        if let Some(failure) = started.await? {
            return Ok(Err(failure));
        }
        let mut exec = match Exec::start(cluster, name, container, command).await {
            Ok(exec) => exec,
            Err(error) => {
                return match failure(cluster, name).await {
                    Some(failure) => Ok(Err(failure)),
                    None => Err(error),
                };
            }
        };
        // The container may have ended just now. Both of our commands write first, so wait for their first byte.
        Ok(match exec.peek().await {
            Ok(_) => Ok(exec),
            Err(error) => {
                Err(failure(cluster, name).await.unwrap_or(PodFailure::ExecFailed(error.to_string())))
            }
        })
    }

    fn connected(self, exec: Exec, stream: DuplexStream) -> Self {
        let (cluster, name, eviction) = (self.cluster.clone(), self.name.clone(), Arc::clone(&self.eviction));
        tokio::spawn(self.hang_up.clone().run_until_cancelled_owned(async move {
            let (mut input, mut output) = tokio::io::split(stream);
            let heard = AtomicBool::new(false);
            let watched_output = InspectWriter::new(&mut output, |_| heard.store(true, Ordering::Relaxed));
            let forward = async {
                let otherwise = match exec.join(&mut input, watched_output).await {
                    Ok(()) => "lost its connection".to_owned(),
                    Err(error) => format!("lost its connection: {error}"),
                };
                reason(&cluster, &name, &otherwise).await
            };
            let reason = tokio::select! {
                reason = forward => reason,
                failure = liveness::wait_until_lost(&cluster, &name, &heard, HEARTBEAT) => {
                    format!("pod {name} {}", failure.into_text())
                }
            };
            // The reason is stored first, so that whoever finds the stream closed can report it.
            eviction.get_or_init(|| reason);
            output.shutdown().await.log_ignored();
        }));
        self
    }
}

/// What has happened to a pod, if the cluster says so soon.
async fn failure(cluster: &Cluster, name: &str) -> Option<PodFailure> {
    timeout(REASON_TIMEOUT, cluster.follow(name, |pod| PodFailure::of(pod, true))).await.ok()?.ok()
}

async fn reason(cluster: &Cluster, name: &str, otherwise: &str) -> String {
    format!(
        "pod {name} {}",
        failure(cluster, name).await.map_or_else(|| otherwise.to_owned(), PodFailure::into_text)
    )
}

impl Drop for Pod {
    fn drop(&mut self) {
        if let (Some(deletion), Ok(runtime)) = (self.deletion(), tokio::runtime::Handle::try_current()) {
            DELETIONS.spawn_on(deletion, &runtime);
        }
    }
}

impl fmt::Debug for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pod").field(&self.name).finish()
    }
}
