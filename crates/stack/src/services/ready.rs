//! Readiness probes for services.

use std::time::Duration;

use http::header::{ACCEPT, HOST, USER_AGENT};
use http_body_util::Empty;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sandtest_http::{Transport, start_tls_unverified};
use sandtest_sandbox::{Command, Connection, Sandbox};
use sandtest_spec::config::{Ready, Scheme};
use tokio_util::task::AbortOnDropHandle;

use super::ServiceSpec;
use super::running::RunningService;
use crate::wait::Backoff;
use crate::{Result, task};

/// The pause after a failed HTTP or command probe, which unlike a refused connection puts load on the
/// sandbox.
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The result of a probe. An error describes what the probe saw.
type ProbeResult = std::result::Result<(), String>;

/// Probes until the service is ready or its time is up. A failure says what was probed and seen.
pub(super) async fn wait(
    spec: &ServiceSpec,
    running: &RunningService,
    sandbox: &Sandbox,
) -> Result<ProbeResult> {
    let (ready, port) = (&spec.service.ready, spec.service.port.unwrap_or_default());
    let mut last_problem = "no response came".to_owned();
    let probing = async {
        let backoff = Backoff::start();
        loop {
            let result = match ready {
                Ready::AtOnce => Ok(()),
                Ready::Log(_) => {
                    last_problem = "no line matched".into();
                    running.log_matched().await;
                    Ok(())
                }
                Ready::Port => connect(sandbox, port).await.map(drop),
                Ready::Http(path) => match connect(sandbox, port).await {
                    Ok(stream) => {
                        last_problem = "it accepted the connection and did not respond".into();
                        pause_on_failure(
                            get(stream, spec.service.scheme, port, path).await,
                            &mut last_problem,
                        )
                        .await
                    }
                    Err(refused) => Err(refused),
                },
                Ready::Run(run) => {
                    let command = Command { argv: run.argv(), ..spec.command.clone() };
                    let outcome = task::run(&running.view, command, spec.service.timeout).await;
                    pause_on_failure(outcome?.into_result(), &mut last_problem).await
                }
            };
            match result {
                Ok(()) => return Result::Ok(()),
                Err(problem) => last_problem = problem,
            }
            backoff.pause().await;
        }
    };
    if let Ok(finished) = tokio::time::timeout(spec.service.timeout, probing).await {
        return finished.map(Ok);
    }
    let probe = match ready {
        Ready::AtOnce | Ready::Port => format!("a connection to port {port}"),
        Ready::Http(path) => format!("GET {}{path}", spec.service.scheme.origin(port)),
        Ready::Log(pattern) => format!("its output for `{pattern}`"),
        Ready::Run(run) => format!("`{run}`"),
    };
    Ok(Err(format!("{probe}: {last_problem}")))
}

async fn pause_on_failure(result: ProbeResult, last_problem: &mut String) -> ProbeResult {
    if let Err(problem) = &result {
        last_problem.clone_from(problem);
        tokio::time::sleep(RETRY_DELAY).await;
    }
    result
}

async fn connect(sandbox: &Sandbox, port: u16) -> Result<Connection, String> {
    sandbox.dial_past_faults(port).await.map_err(|error| error.to_string())
}

async fn get(stream: Connection, scheme: Scheme, port: u16, path: &str) -> ProbeResult {
    let origin = if scheme == Scheme::H2c { scheme.origin(port) } else { String::new() };
    let request = http::Request::get(origin + path)
        .header(HOST, format!("localhost:{port}"))
        .header(ACCEPT, "*/*")
        .header(USER_AGENT, concat!("sandtest/", env!("CARGO_PKG_VERSION")))
        .body(Empty::<bytes::Bytes>::new())
        .map_err(|error| error.to_string())?;
    let exchange = async {
        let stream: Box<dyn Transport> = match scheme {
            Scheme::Https => start_tls_unverified(stream, "localhost", "http/1.1").await?,
            Scheme::Http | Scheme::H2c => Box::new(stream),
        };
        let response = if scheme == Scheme::H2c {
            let (mut sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            let _driver = AbortOnDropHandle::new(tokio::spawn(connection));
            sender.send_request(request).await?
        } else {
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            let _driver = AbortOnDropHandle::new(tokio::spawn(connection));
            sender.send_request(request).await?
        };
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(response)
    };
    match exchange.await.map(|response| response.status()) {
        Ok(status) if status.as_u16() < 400 => Ok(()),
        Ok(status) => Err(format!("it responded with {status}")),
        Err(error) => Err(format!("it gave no HTTP response ({error})")),
    }
}
