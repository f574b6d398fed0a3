//! Sessions, which keep a client's processes while it reconnects.

mod input;
mod log;
mod process;
mod table;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{CleanupGuard, Derive, View, ViewId};
use serde::Serialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub(crate) use self::input::WriteStatus;
pub(crate) use self::log::{Log, Page, Stream};
pub(crate) use self::process::Process;
use self::table::ProcessTable;
use crate::rpc::{Error, Outbox, Result};

pub(crate) struct Sessions {
    live: Mutex<HashMap<String, Arc<Session>>>,
    resume_period: Duration,
    tasks: TaskTracker,
    closing: CancellationToken,
}

pub(crate) struct Session {
    pub id: String,
    pub processes: ProcessTable,
    pub ended: CancellationToken,
    client: watch::Sender<Option<Outbox>>,
    /// The session's own view for each view that the stack has had. Closing these kills all processes that
    /// the session started in them.
    views: tokio::sync::Mutex<Vec<(ViewId, View, Option<CleanupGuard>)>>,
}

/// Keeps a session attached to a connection until it is dropped.
pub(crate) struct Attachment {
    pub session: Arc<Session>,
}

impl Sessions {
    pub fn new(resume_period: Duration, tasks: TaskTracker, closing: CancellationToken) -> Self {
        Self { live: Mutex::default(), resume_period, tasks, closing }
    }

    /// Attaches a client to the session that it names, or to a new one.
    pub fn attach(self: &Arc<Self>, resumed: Option<&str>, client: Outbox) -> Result<Attachment> {
        let mut live = self.live.lock();
        if let Some(id) = resumed {
            let session =
                live.get(id).ok_or_else(|| Error::refused("the session is unknown or has expired"))?;
            if session.client.borrow().is_some() {
                return Err(Error::already_attached());
            }
            session.client.send_replace(Some(client));
            return Ok(Attachment { session: session.clone() });
        }
        let session = Arc::new(Session {
            id: Uuid::new_v4().to_string(),
            processes: ProcessTable::default(),
            ended: self.closing.child_token(),
            client: watch::Sender::new(Some(client)),
            views: tokio::sync::Mutex::default(),
        });
        live.insert(session.id.clone(), session.clone());
        self.tasks.spawn(self.clone().supervise(session.clone()));
        Ok(Attachment { session })
    }

    async fn supervise(self: Arc<Self>, session: Arc<Session>) {
        session.ended.run_until_cancelled(self.expire(&session)).await;
        session.ended.cancel();
        for (_, view, _guard) in session.views.lock().await.drain(..) {
            // This fails when the sandbox has ended, and its processes with it.
            view.close(Duration::ZERO).await.log_ignored();
        }
    }

    /// Forgets the session once it has been without a client for the resume period.
    async fn expire(&self, session: &Session) {
        let mut client = session.client.subscribe();
        while client.wait_for(Option::is_none).await.is_ok() {
            if tokio::time::timeout(self.resume_period, client.changed()).await.is_err() {
                let mut live = self.live.lock();
                if client.borrow().is_none() {
                    live.remove(&session.id);
                    return;
                }
            }
        }
    }
}

impl Session {
    /// Notifies the attached client, if there is one. Waits while the client's queue is full.
    pub async fn notify(&self, method: &str, params: impl Serialize) {
        let client = self.client.borrow().clone();
        if let Some(client) = client {
            self.ended.run_until_cancelled(client.notify(method, params)).await;
        }
    }

    /// The session's view of `base`, in which its unconfined processes run.
    pub async fn view_of(&self, base: &View) -> Result<View> {
        let (mut views, id) = (self.views.lock().await, base.id());
        if self.ended.is_cancelled() {
            return Err(Error::refused("the session has ended"));
        }
        if let Some((_, view, _)) = views.iter().find(|(known, ..)| *known == id) {
            return Ok(view.clone());
        }
        let view = base.derive(&Derive::default()).await.map_err(Error::failed)?;
        views.push((id, view.clone(), view.guard()));
        Ok(view)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.session.client.send_replace(None);
    }
}
