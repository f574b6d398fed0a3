//! The handle on a microVM's file server.

use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_virtiofs::Order;
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

use super::jail::{FILES_SOCKET, Jail};
use crate::{Error, Event, Fault, Process};

/// An order waits behind whatever the guest has asked for, which may be a large copy.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_ANSWER_BYTES: usize = 4096;

type QueuedOrder = (Order, oneshot::Sender<String>);

#[derive(Debug)]
pub(super) struct FileServer(mpsc::Sender<QueuedOrder>);

impl FileServer {
    /// Returns once it listens for QEMU. The task ends when the server does, and says why.
    pub(super) async fn start(jail: &Jail) -> Result<(Self, JoinHandle<String>), Error> {
        let mut process = jail.view.spawn(Jail::file_server()).await?;
        let (errands, queue) = mpsc::channel(1);
        // A task of its own keeps answers in step with orders, whichever caller gives up.
        let ended = tokio::spawn(async move {
            let mut said = Vec::new();
            let Err(ending) = pass_on(&mut process, queue, &mut said).await;
            format!("{ending}\n{}", String::from_utf8_lossy(&said)).trim().to_owned()
        });
        let server = Self(errands);
        match server.order(Order::Listen(FILES_SOCKET.into())).await {
            Err(Error::Lost(_)) => Err(Error::Backend(ended.await.unwrap_or_else(|error| error.to_string()))),
            listening => listening.map(|()| (server, ended)),
        }
    }

    pub(super) async fn order(&self, order: Order) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        // If the server has ended, `reply` is dropped.
        self.0.send((order, reply)).await.log_ignored();
        match answer.await {
            Ok(problem) if problem.is_empty() => Ok(()),
            Ok(problem) => Err(Fault::new("show a folder to the microVM", problem).into()),
            Err(_) => Err(Error::Lost(std::io::Error::other("the microVM's file server has ended"))),
        }
    }
}

/// Ends only with the reason. `said` is then what the server printed that answered nothing.
async fn pass_on(
    process: &mut Process,
    mut queue: mpsc::Receiver<QueuedOrder>,
    said: &mut Vec<u8>,
) -> Result<std::convert::Infallible, String> {
    let failed = |error: &dyn std::fmt::Display| format!("the microVM's file server {error}");
    let mut waiting: Option<oneshot::Sender<String>> = None;
    loop {
        tokio::select! {
            errand = queue.recv(), if waiting.is_none() => {
                let (order, reply) = errand.ok_or_else(|| failed(&"is no longer wanted"))?;
                let line = serde_json::to_string(&order).map_err(|error| failed(&error))? + "\n";
                if let Some(stdin) = &mut process.stdin {
                    // If it has ended, its events will say how.
                    stdin.write_all(line.as_bytes()).await.log_ignored();
                }
                waiting = Some(reply);
            }
            event = process.events.next() => match event {
                Ok(Some(Event::Output(_, bytes))) => said.extend(bytes.iter().take(MAX_ANSWER_BYTES - said.len())),
                Ok(Some(Event::Exited(exit))) => return Err(failed(&exit)),
                Ok(None) | Err(_) => return Err(failed(&"was killed")),
            },
            () = tokio::time::sleep(ANSWER_TIMEOUT), if waiting.is_some() => return Err(failed(&"does not respond")),
        }
        if let Some(reply) = waiting.take_if(|_| said.ends_with(b"\n")) {
            reply.send(String::from_utf8_lossy(&std::mem::take(said)).trim().to_owned()).log_ignored();
        }
    }
}
