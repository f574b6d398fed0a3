//! Failures that a healthy node never shows, played by a scripted API server, and how statuses are read.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::Full;
use hyper::service::service_fn;
use hyper::{Request, Response};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::cluster::Cluster;
use crate::exec::next_output;
use crate::liveness::wait_until_lost;
use crate::prune::is_left_over;
use crate::status::{PodFailure, is_running};

type Script = Arc<Mutex<VecDeque<(&'static str, u16, String)>>>;

/// Each entry is the start of the request that must come next, and the status and body of its response.
async fn scripted<const N: usize>(script: [(&'static str, u16, String); N]) -> (Cluster, Script) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let script: Script = Arc::new(Mutex::new(script.into()));
    let left = Arc::clone(&script);
    let service = service_fn(move |request: Request<_>| {
        let asked =
            format!("{} {}", request.method(), request.uri()).replace("/api/v1/namespaces/default", "");
        // The client takes a panic for a dropped connection, so a wrong request must not use up its entry.
        let expected = left.lock()[0].0;
        assert!(asked.starts_with(expected), "expected {expected}, got {asked}");
        let (_, status, body) = left.lock().pop_front().unwrap();
        let response = Response::builder().status(status).body(Full::new(Bytes::from(body))).unwrap();
        std::future::ready(Ok::<_, Infallible>(response))
    });
    tokio::spawn(async move {
        while let Ok((connection, _)) = listener.accept().await {
            let connection = hyper_util::rt::TokioIo::new(connection);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(connection, service.clone()),
            );
        }
    });
    (Cluster::new(config).unwrap(), script)
}

fn refusal(code: u16, reason: &str, message: &str) -> String {
    json!({ "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message })
        .to_string()
}

fn pod(status: Value) -> Pod {
    let annotations = json!({ "sandtest/start-seconds": "600" });
    let metadata = json!({ "name": "p", "resourceVersion": "7", "creationTimestamp": "2030-01-01T00:00:00Z", "annotations": annotations });
    serde_json::from_value(Value::from_iter([("metadata", metadata), ("status", status)])).unwrap()
}

fn container(name: &str, state: &Value) -> Value {
    json!({ "containerStatuses": [{ "name": name, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0 }] })
}

#[tokio::test]
async fn a_throttled_call_is_repeated_and_a_forbidden_one_is_not() {
    let (cluster, script) = scripted([
        ("POST /pods", 429, "Too many requests, please try again later.".into()),
        ("POST /pods", 504, refusal(504, "Timeout", "it took too long")),
        ("POST /pods", 409, refusal(409, "AlreadyExists", "the second attempt got through")),
        ("POST /pods", 403, refusal(403, "Forbidden", "exceeded quota: pods")),
    ])
    .await;
    cluster.create(&pod(json!({}))).await.unwrap();
    let error = cluster.create(&pod(json!({}))).await.unwrap_err();
    assert_eq!(error.to_string(), "cannot create a pod in namespace `default`: exceeded quota: pods");
    assert!(script.lock().is_empty());
}

#[tokio::test]
async fn a_server_that_has_long_been_busy_may_fail_once() {
    let busy =
        json!({ "kind": "Status", "status": "Failure", "code": 429, "details": { "retryAfterSeconds": 5 } });
    let (cluster, script) = scripted([
        ("DELETE /pods/p", 429, busy.to_string()),
        ("DELETE /pods/p", 500, refusal(500, "InternalError", "")),
        ("DELETE /pods/p", 404, refusal(404, "NotFound", "")),
    ])
    .await;
    assert!(!cluster.delete("p").await.unwrap());
    assert!(script.lock().is_empty());
}

#[tokio::test]
async fn a_watch_that_is_cut_throttled_or_too_old_is_taken_up_again() {
    let pending = serde_json::to_string(&pod(json!({ "phase": "Pending" }))).unwrap();
    let running =
        json!({ "type": "MODIFIED", "object": pod(container("helper", &json!({ "running": {} }))) });
    let expired = format!(r#"{{"type": "ERROR", "object": {}}}"#, refusal(410, "Expired", "too old"));
    let (cluster, script) = scripted([
        ("GET /pods/p", 200, pending.clone()),
        ("GET /pods?&watch=true", 200, running.to_string()[..30].to_owned()),
        ("GET /pods/p", 200, pending.clone()),
        ("GET /pods?&watch=true", 429, String::new()),
        ("GET /pods?&watch=true", 200, expired + "\n"),
        ("GET /pods/p", 200, pending),
        ("GET /pods?&watch=true", 200, format!("{running}\n")),
    ])
    .await;
    cluster.follow("p", |pod| is_running(pod, "helper").then_some(())).await.unwrap();
    assert!(script.lock().is_empty());
}

#[tokio::test]
async fn a_silent_pod_is_waited_for_while_the_cluster_vouches_for_it() {
    let ready = |status| {
        let conditions = json!({ "conditions": [{ "type": "Ready", "status": status }] });
        ("GET /pods/p", 200, serde_json::to_string(&pod(conditions)).unwrap())
    };
    let (heard, heartbeat) = (AtomicBool::new(false), Duration::from_millis(1));
    let verdict = async |cluster| wait_until_lost(&cluster, "p", &heard, heartbeat).await.into_text();

    let busy = ("GET /pods/p", 429, String::new());
    let (cluster, script) = scripted([ready("True"), busy, ready("True"), ready("False")]).await;
    assert_eq!(verdict(cluster).await, "is on a node that has stopped responding");
    assert!(script.lock().is_empty());

    let (cluster, _) = scripted([("GET /pods/p", 404, refusal(404, "NotFound", ""))]).await;
    assert_eq!(verdict(cluster).await, "was deleted");

    // Any output from the pod, here during the third status request, restarts the count.
    let (cluster, script) = scripted([(); 3 + 19].map(|()| ready("True"))).await;
    let mut waiting = std::pin::pin!(verdict(cluster));
    let mut has_spoken = false;
    let speaks_once = std::future::poll_fn(|context| {
        if script.lock().len() == 19 && !std::mem::replace(&mut has_spoken, true) {
            heard.store(true, Ordering::Relaxed);
        }
        waiting.as_mut().poll(context)
    });
    assert_eq!(speaks_once.await, "has been silent for 20ms");
    assert!(script.lock().is_empty());
}

#[tokio::test]
async fn a_commands_output_ends_with_its_status() {
    let ending_with = |status: String| {
        let messages = ["\x03".to_owned(), "\x01out".into(), format!("\x03{status}"), "\x01never".into()];
        futures_util::stream::iter(messages).map(Message::binary).map(Ok)
    };
    let mut failed = ending_with(refusal(500, "InternalError", "exec format error"));
    assert_eq!(next_output(&mut failed).await.unwrap().unwrap(), "out");
    assert_eq!(next_output(&mut failed).await.unwrap_err().to_string(), "exec format error");
    let mut succeeded = ending_with(json!({ "metadata": {}, "status": "Success" }).to_string()).skip(2);
    assert_eq!(next_output(&mut succeeded).await.unwrap(), None);
}

#[test]
fn only_what_will_not_pass_by_itself_is_a_failure() {
    let failure = |status: Value, waits| PodFailure::of(Some(&pod(status)), waits);
    let waiting = |reason, message| {
        container("sandbox", &json!({ "waiting": { "reason": reason, "message": message } }))
    };
    let ended = |name, code: i32, reason| {
        container(name, &json!({ "terminated": { "exitCode": code, "reason": reason } }))
    };
    let no_node =
        json!({ "conditions": [{ "type": "PodScheduled", "status": "False", "reason": "Unschedulable" }] });
    let drained = json!({ "conditions": [{ "type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI" }] });

    for harmless in [
        waiting("PodInitializing", ""),
        waiting("ErrImagePull", "pull QPS exceeded"),
        waiting("ImagePullBackOff", r#"Back-off pulling image "a:1""#),
        ended("helper", 0, ""),
        ended("injected", 0, "Completed"),
        ended("injected", 1, "Error"),
    ] {
        assert_eq!(failure(harmless, false), None);
    }
    assert_eq!(failure(no_node.clone(), true), None);
    assert_eq!(failure(ended("sandbox", 75, "Error"), false), Some(PodFailure::Unclaimed));
    let mut stopped = ended("injected", 1, "Error");
    stopped["phase"] = "Failed".into();
    for unfit in [
        stopped,
        no_node,
        waiting("ErrImagePull", "denied"),
        waiting("ImagePullBackOff", r#"Back-off pulling image "a:1": ErrImagePull: no "a:1""#),
        waiting("RegistryUnavailable", ""),
        ended("sandbox", 137, "OOMKilled"),
        json!({ "reason": "SysctlForbidden" }),
    ] {
        assert!(matches!(failure(unfit.clone(), false), Some(PodFailure::Unfit(_))), "{unfit}");
    }
    for lost in ["Evicted", "DeadlineExceeded", "NodeShutdown"]
        .map(|reason| json!({ "reason": reason }))
        .into_iter()
        .chain([drained])
    {
        assert!(matches!(failure(lost.clone(), false), Some(PodFailure::Lost(_))), "{lost}");
    }
}

#[test]
fn a_pod_is_left_over_once_nobody_can_be_using_it() {
    let at = |phase, time: &str| {
        is_left_over(&pod(json!({ "phase": phase })), format!("2030-01-01T{time}Z").parse().unwrap())
    };
    assert!(at("Succeeded", "00:00:01") && at("Failed", "00:00:01") && at("Pending", "00:10:01"));
    assert!(!at("Pending", "00:09:59") && !at("Running", "23:00:00"));

    let mut with_sidecar = container("sandbox", &json!({ "terminated": { "exitCode": 0 } }));
    with_sidecar["phase"] = "Running".into();
    assert!(is_left_over(&pod(with_sidecar), "2030-01-01T00:00:01Z".parse().unwrap()));
}
