//! The handle on a microVM's file server.

use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_virtiofs::ControlRequest;
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::jail::{FILES_SOCKET, Jail};
use crate::{Error, Event, Fault, Process};

/// A request waits behind whatever the guest has asked for, which may be a large copy.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REPLY_BYTES: usize = 4096;

type QueuedRequest = (ControlRequest, oneshot::Sender<String>);

#[derive(Debug)]
pub(super) struct FileServer(mpsc::Sender<QueuedRequest>);

impl FileServer {
    /// Returns once it listens for QEMU. The task ends when the server does, and says why.
    pub(super) async fn start(jail: &Jail) -> Result<(Self, JoinHandle<String>), Error> {
        let mut process = jail.view.spawn(Jail::file_server()).await?;
        let (requests, queue) = mpsc::channel(1);
        // A separate task keeps replies matched to requests, even when a caller is cancelled.
        let ended = tokio::spawn(async move {
            let mut output = Vec::new();
            let Err(reason) = relay_requests(&mut process, queue, &mut output).await;
            format!("{reason}\n{}", String::from_utf8_lossy(&output)).trim().to_owned()
        });
        let server = Self(requests);
        match server.request(ControlRequest::Listen(FILES_SOCKET.into())).await {
            Err(Error::Lost(_)) => Err(Error::Backend(ended.await.unwrap_or_else(|error| error.to_string()))),
            listening => listening.map(|()| (server, ended)),
        }
    }

    pub(super) async fn request(&self, request: ControlRequest) -> Result<(), Error> {
        let (reply_to, reply) = oneshot::channel();
        // If the server has ended, `reply_to` is dropped.
        self.0.send((request, reply_to)).await.log_ignored();
        match reply.await {
            Ok(problem) if problem.is_empty() => Ok(()),
            Ok(problem) => Err(Fault::new("show a folder to the microVM", problem).into()),
            Err(_) => Err(Error::Lost(std::io::Error::other("the microVM's file server has ended"))),
        }
    }
}

/// Returns only when the server is lost, with the reason. `output` then holds what it printed after its last reply.
async fn relay_requests(
    process: &mut Process,
    mut queue: mpsc::Receiver<QueuedRequest>,
    output: &mut Vec<u8>,
) -> Result<std::convert::Infallible, String> {
    let failed = |error: &dyn std::fmt::Display| format!("the microVM's file server {error}");
    let mut waiting: Option<oneshot::Sender<String>> = None;
    loop {
        tokio::select! {
            queued = queue.recv(), if waiting.is_none() => {
                let (request, reply_to) = queued.ok_or_else(|| failed(&"is no longer wanted"))?;
                let line = serde_json::to_string(&request).map_err(|error| failed(&error))? + "\n";
                if let Some(stdin) = &mut process.stdin {
                    // If it has ended, its events will say how.
                    stdin.write_all(line.as_bytes()).await.log_ignored();
                }
                waiting = Some(reply_to);
            }
            event = process.events.next() => match event {
                Ok(Some(Event::Output(_, bytes))) => {
                    output.extend(bytes.iter().take(MAX_REPLY_BYTES - output.len()));
                }
                Ok(Some(Event::Exited(exit))) => return Err(failed(&exit)),
                Ok(None) | Err(_) => return Err(failed(&"was killed")),
            },
            () = tokio::time::sleep(REPLY_TIMEOUT), if waiting.is_some() => return Err(failed(&"does not respond")),
        }
        if output.ends_with(b"\n")
            && let Some(reply_to) = waiting.take()
        {
            reply_to.send(String::from_utf8_lossy(&std::mem::take(output)).trim().to_owned()).log_ignored();
        }
    }
}
