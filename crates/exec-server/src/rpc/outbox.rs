//! Outgoing messages.

use serde::Serialize;
use tokio::sync::mpsc;

use super::data::to_json;
use super::{Error, Id, Result};

/// Beyond so many unsent messages, processes and HTTP bodies wait for the client.
const CAPACITY: usize = 16;

/// Messages for a transport to write.
pub(crate) type Queue = mpsc::Receiver<String>;

/// Sends messages to one connection's client. Sending is cancel safe, and does nothing after the client has
/// disconnected.
#[derive(Clone)]
pub(crate) struct Outbox(mpsc::Sender<String>);

#[derive(Serialize)]
#[serde(untagged)]
enum Outgoing<'a, T> {
    Success { id: &'a Id, result: T },
    Failure { id: &'a Id, error: Error },
    Notification { method: &'a str, params: T },
}

impl Outbox {
    pub fn new() -> (Self, Queue) {
        let (sender, queue) = mpsc::channel(CAPACITY);
        (Self(sender), queue)
    }

    pub async fn reply(&self, id: &Id, outcome: Result<impl Serialize>) {
        match outcome {
            Ok(result) => self.send(Outgoing::Success { id, result }).await,
            Err(error) => self.fail(id, error).await,
        }
    }

    pub async fn fail(&self, id: &Id, error: Error) {
        let failure: Outgoing<'_, ()> = Outgoing::Failure { id, error };
        self.send(failure).await;
    }

    pub async fn notify(&self, method: &str, params: impl Serialize) {
        self.send(Outgoing::Notification { method, params }).await;
    }

    async fn send(&self, message: Outgoing<'_, impl Serialize>) {
        if let Ok(place) = self.0.reserve().await {
            place.send(to_json(&message));
        }
    }
}
