//! The `process/` methods.

mod input;
mod log;
mod start;
mod table;
mod variables;

use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Control, Signal};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, SetOnce, watch};

use self::input::{Input, Status};
use self::log::{Log, Page};
pub(crate) use self::start::start;
pub(crate) use self::table::Table;
use crate::connection::Peer;
use crate::rpc::{Done, Encoded, Error, Result};

/// A process, from the moment when its id is taken.
#[derive(Default)]
struct Process {
    /// Set once it has started, or failed to.
    control: SetOnce<Option<Control>>,
    /// Locked while it starts. The lock is fair, which keeps writes in order.
    input: Mutex<Input>,
    log: watch::Sender<Log>,
}

impl Process {
    /// Signals it with its children, and says whether it was running.
    async fn signal(&self, signal: Signal) -> Result<bool> {
        match self.control.wait().await {
            Some(control) if !self.log.borrow().has_exited() => {
                control.signal_group(signal).await.map_err(Error::failed)
            }
            _ => Ok(false),
        }
    }

    async fn wait_until(&self, holds: impl FnMut(&Log) -> bool) {
        // This fails only without a sender, which `self` is.
        self.log.subscribe().wait_for(holds).await.log_ignored();
    }
}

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
        let news =
            tokio::time::timeout(Duration::from_millis(wait), process.wait_until(|log| log.has_news(after)));
        peer.left.run_until_cancelled(news).await;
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
        None => Status::UnknownProcess,
    };
    Ok(json!({ "status": status }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Signalling {
    process_id: String,
    signal: SignalName,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum SignalName {
    Interrupt,
}

pub(crate) async fn signal(peer: &Peer, params: Signalling) -> Result<Done> {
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

/// Codex also calls this after a normal exit, which must spare what the command left in the background.
pub(crate) async fn terminate(peer: &Peer, params: Terminate) -> Result<Value> {
    let running = match peer.session.processes.get(&params.process_id) {
        Some(process) => process.signal(Signal::KILL).await?,
        None => false,
    };
    Ok(json!({ "running": running }))
}
