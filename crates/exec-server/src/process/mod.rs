//! The `process/` methods.

mod start;
mod variables;

use std::time::Duration;

use sandtest_sandbox::Signal;
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::start::start;
use crate::peer::Peer;
use crate::rpc::{Done, Encoded, Error, Result};
use crate::session::{Log, Page, WriteStatus};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Read {
    process_id: String,
    after_seq: Option<u64>,
    max_bytes: Option<usize>,
    wait_ms: Option<u64>,
}

pub(crate) async fn read(peer: &Peer, params: Read) -> Result<Page> {
    let Read { process_id, after_seq, max_bytes, wait_ms } = params;
    let process = peer.session.processes.get(&process_id);
    let process =
        process.ok_or_else(|| Error::refused(format_args!("there is no process {process_id:?}")))?;
    let after = after_seq.unwrap_or(0);
    if let Some(wait @ 1..) = wait_ms {
        let events = tokio::time::timeout(
            Duration::from_millis(wait),
            process.wait_until(|log| log.has_events_after(after)),
        );
        peer.disconnected.run_until_cancelled(events).await;
    }
    Ok(process.log.borrow().page(after, max_bytes.unwrap_or(usize::MAX)))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Write {
    process_id: String,
    chunk: Encoded,
    write_id: Option<String>,
}

pub(crate) async fn write(peer: &Peer, params: Write) -> Result<Value> {
    let chunk = params.chunk.or(Error::invalid)?;
    let status = match peer.session.processes.get(&params.process_id) {
        Some(process) => {
            let closed = process.wait_until(Log::is_closed);
            process.input.lock().await.write(&chunk, params.write_id, closed).await
        }
        None => WriteStatus::UnknownProcess,
    };
    Ok(json!({ "status": status }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SignalParams {
    process_id: String,
    signal: SignalName,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum SignalName {
    Interrupt,
}

pub(crate) async fn signal(peer: &Peer, params: SignalParams) -> Result<Done> {
    let SignalName::Interrupt = params.signal;
    if let Some(process) = peer.session.processes.get(&params.process_id) {
        process.signal(Signal::INT).await?;
    }
    Ok(Done {})
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Terminate {
    process_id: String,
}

/// Kills a running process. Codex also calls this after a normal exit, and then the command's background jobs
/// must survive.
pub(crate) async fn terminate(peer: &Peer, params: Terminate) -> Result<Value> {
    let running = match peer.session.processes.get(&params.process_id) {
        Some(process) => process.signal(Signal::KILL).await?,
        None => false,
    };
    Ok(json!({ "running": running }))
}
