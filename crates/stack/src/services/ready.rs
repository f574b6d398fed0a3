//! The facts that show a service to be ready.

use std::time::Duration;

use http::header::{ACCEPT, HOST, USER_AGENT};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use sandtest_sandbox::{Command, Connection, Sandbox};
use sandtest_spec::config::Ready;

use super::Recipe;
use super::running::Running;
use crate::wait::Backoff;
use crate::{Result, task};

/// A refusal that the service had to work for is not asked for again sooner than this.
const COURTESY: Duration = Duration::from_millis(50);

/// Whether a probe succeeded, or else what it saw.
type Verdict = std::result::Result<(), String>;

/// Probes until the service is ready or its time is up. A failure says what was probed and seen.
pub(super) async fn wait(recipe: &Recipe, running: &Running, sandbox: &Sandbox) -> Result<Verdict> {
    let (ready, port) = (&recipe.service.ready, recipe.service.port.unwrap_or_default());
    let mut seen = "no response came".to_owned();
    let probing = async {
        let backoff = Backoff::start();
        loop {
            let verdict = match ready {
                Ready::AtOnce => Ok(()),
                Ready::Log(_) => {
                    seen = "no line matched".into();
                    running.announced().await;
                    Ok(())
                }
                Ready::Port => connect(sandbox, port).await.map(drop),
                Ready::Http(path) => match connect(sandbox, port).await {
                    Ok(stream) => {
                        seen = "it accepted the connection and did not respond".into();
                        courteously(get(stream, port, path).await, &mut seen).await
                    }
                    Err(refused) => Err(refused),
                },
                Ready::Run(run) => {
                    let command = Command { argv: run.argv(), ..recipe.command.clone() };
                    let outcome = task::run(&running.view, command, recipe.service.timeout).await;
                    courteously(outcome?.verdict(), &mut seen).await
                }
            };
            match verdict {
                Ok(()) => return Result::Ok(()),
                Err(problem) => seen = problem,
            }
            backoff.pause().await;
        }
    };
    if let Ok(finished) = tokio::time::timeout(recipe.service.timeout, probing).await {
        return finished.map(Ok);
    }
    let probe = match ready {
        Ready::AtOnce | Ready::Port => format!("a connection to port {port}"),
        Ready::Http(path) => format!("GET http://localhost:{port}{path}"),
        Ready::Log(pattern) => format!("its output for `{pattern}`"),
        Ready::Run(run) => format!("`{run}`"),
    };
    Ok(Err(format!("{probe}: {seen}")))
}

async fn courteously(verdict: Verdict, seen: &mut String) -> Verdict {
    if let Err(problem) = &verdict {
        seen.clone_from(problem);
        tokio::time::sleep(COURTESY).await;
    }
    verdict
}

async fn connect(sandbox: &Sandbox, port: u16) -> Result<Connection, String> {
    sandbox.dial(port).await.map_err(|error| error.to_string())
}

async fn get(stream: Connection, port: u16, path: &str) -> Verdict {
    let request = http::Request::get(path)
        .header(HOST, format!("localhost:{port}"))
        .header(ACCEPT, "*/*")
        .header(USER_AGENT, concat!("sandtest/", env!("CARGO_PKG_VERSION")))
        .body(Empty::<bytes::Bytes>::new())
        .map_err(|error| error.to_string())?;
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let _driver = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
        sender.send_request(request).await
    };
    match exchange.await.map(|response| response.status()) {
        Ok(status) if status.as_u16() < 400 => Ok(()),
        Ok(status) => Err(format!("it responded with {status}")),
        Err(error) => Err(format!("it gave no HTTP response ({error})")),
    }
}
