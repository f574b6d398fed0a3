//! The connection to one namespace of a cluster.

use std::time::Duration;

use futures_util::StreamExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{DeleteParams, ListParams, PostParams, WatchEvent, WatchParams};
use kube::client::ConfigExt;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config};
use sandtest_logging::LogIgnored;
use sandtest_spec::config::Kubernetes;
use tokio::runtime::{Handle, Id};
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::error::explain;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a call is repeated while the server is busy.
const BUSY_RETRY_TIME: Duration = Duration::from_secs(120);
/// How long a call is repeated while the server cannot be reached, which usually means that it is not there.
const NETWORK_RETRY_TIME: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A client is replaced after this time, since it holds a credential plugin's certificate, which may expire.
const CLIENT_LIFETIME: Duration = Duration::from_secs(300);
/// A watch is restarted this often, since a stalled one looks like a pod that does not change.
const WATCH_SECONDS: u32 = 20;

/// The runtime, context and namespace of a client. The runtime counts because a client's tasks belong to it.
type ClientKey = (Id, Option<String>, Option<String>);

/// Getting credentials may run a slow program, so all pods share one client.
static CLIENTS: tokio::sync::Mutex<Vec<(ClientKey, Cluster)>> = tokio::sync::Mutex::const_new(Vec::new());

#[derive(Clone)]
pub(crate) struct Cluster {
    pub client: Client,
    pub pods: Api<Pod>,
    connected: Instant,
}

impl Cluster {
    pub async fn of(settings: &Kubernetes) -> Result<Self, Error> {
        let key = (Handle::current().id(), settings.context.clone(), settings.namespace.clone());
        let mut known = CLIENTS.lock().await;
        known.retain(|(_, cluster)| cluster.connected.elapsed() < CLIENT_LIFETIME);
        if let Some((_, cluster)) = known.iter().find(|(known, _)| *known == key) {
            return Ok(cluster.clone());
        }
        let chosen = KubeConfigOptions { context: settings.context.clone(), ..KubeConfigOptions::default() };
        // A user who names a cluster must not fall back to the cluster that sandtest runs in.
        let mut config = if chosen.context.is_some()
            || std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        {
            Config::from_kubeconfig(&chosen).await.map_err(|error| Error::NoCluster(error.to_string()))?
        } else {
            Config::infer().await.map_err(|error| Error::NoCluster(error.to_string()))?
        };
        config.default_namespace = settings.namespace.clone().unwrap_or(config.default_namespace);
        let cluster = Self::new(config)?;
        known.push((key, cluster.clone()));
        Ok(cluster)
    }

    pub fn new(config: Config) -> Result<Self, Error> {
        #[expect(deprecated, reason = "the other provider needs a far larger C build")]
        let ring = rustls::crypto::ring::default_provider();
        // This fails only when there is one already.
        ring.install_default().log_ignored();
        let client = client(config).map_err(|error| Error::NoCluster(explain(&error)))?;
        Ok(Self { pods: Api::default_namespaced(client.clone()), client, connected: Instant::now() })
    }

    /// Makes a call, and repeats it while the server is busy or out of reach.
    pub async fn call<T, F>(&self, action: &'static str, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let (started, mut pause, mut allowed) = (Instant::now(), FIRST_PAUSE, Duration::ZERO);
        loop {
            let error = match timeout(CALL_TIMEOUT, attempt()).await {
                Ok(Ok(outcome)) => return Ok(outcome),
                Ok(Err(error)) => error,
                Err(elapsed) => kube::Error::Service(elapsed.into()),
            };
            // A server that has been busy may well drop a connection too.
            allowed = allowed.max(retry_time(&error));
            if retry_time(&error).is_zero() || started.elapsed() >= allowed {
                let namespace = self.client.default_namespace().to_owned();
                return Err(Error::Call { action, namespace, reason: explain(&error) });
            }
            // Jitter keeps callers that were rejected together from retrying together.
            sleep(retry_after(&error) + pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    pub async fn create(&self, pod: &Pod) -> Result<(), Error> {
        let attempt = || async {
            match self.pods.create(&PostParams::default(), pod).await {
                // The pod's name is random, so an earlier attempt created it and its response was lost.
                Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(()),
                created => created.map(drop),
            }
        };
        self.call("create a pod", attempt).await
    }

    /// Returns whether it was still there.
    pub async fn delete(&self, name: &str) -> Result<bool, Error> {
        let attempt = || async {
            match self.pods.delete(name, &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
                deleted => deleted.map(|_| true),
            }
        };
        self.call("delete a pod", attempt).await
    }

    /// Passes each state of a pod to `check`, until that returns a value. The state is `None` once the pod is gone.
    pub async fn follow<T>(&self, name: &str, check: impl Fn(Option<&Pod>) -> Option<T>) -> Result<T, Error> {
        let watch = WatchParams::default().fields(&format!("metadata.name={name}")).timeout(WATCH_SECONDS);
        loop {
            // Reading it again after a dropped watch misses nothing, since only its last state matters.
            let pod = self.call("read a pod", || self.pods.get_opt(name)).await?;
            if let Some(outcome) = check(pod.as_ref()) {
                return Ok(outcome);
            }
            let version = pod.and_then(|pod| pod.metadata.resource_version).unwrap_or_default();
            let events = self.call("watch a pod", || self.pods.watch(&watch, &version)).await?;
            let mut events = std::pin::pin!(events.take_until(sleep(CALL_TIMEOUT)));
            while let Some(Ok(event)) = events.next().await {
                let outcome = match event {
                    WatchEvent::Added(pod) | WatchEvent::Modified(pod) => check(Some(&pod)),
                    WatchEvent::Deleted(_) => check(None),
                    WatchEvent::Bookmark(_) => None,
                    WatchEvent::Error(_) => break,
                };
                if let Some(outcome) = outcome {
                    return Ok(outcome);
                }
            }
            sleep(FIRST_PAUSE).await;
        }
    }

    /// The latest warning event about a pod, if we may read events. Some failures are reported nowhere else.
    pub async fn last_warning(&self, name: &str) -> Option<String> {
        let events: Api<Event> = Api::default_namespaced(self.client.clone());
        let about = ListParams::default().fields(&format!("involvedObject.name={name},type=Warning"));
        let warnings = timeout(CALL_TIMEOUT, events.list(&about)).await.ok()?.ok()?.items;
        warnings.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
    }
}

/// kube's own client leaves Nagle's algorithm on, which stalls a stream of small calls for 40 ms at a time.
fn client(mut config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        config.default_retry = false;
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .build::<_, kube::client::Body>(config.rustls_https_connector_with_connector(tcp)?);
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// For how long a call that fails like this is worth repeating.
fn retry_time(error: &kube::Error) -> Duration {
    match error {
        // A conflict comes of several pods being counted against one quota at once.
        kube::Error::Api(status) if matches!(status.code, 409 | 429 | 502..=504) => BUSY_RETRY_TIME,
        kube::Error::Api(status) if status.code == 500 => NETWORK_RETRY_TIME,
        kube::Error::Service(_) | kube::Error::HyperError(_) => NETWORK_RETRY_TIME,
        _ => Duration::ZERO,
    }
}

fn retry_after(error: &kube::Error) -> Duration {
    let kube::Error::Api(status) = error else { return Duration::ZERO };
    let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
    LONGEST_PAUSE.min(Duration::from_secs(seconds.into()))
}
