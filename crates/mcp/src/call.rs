//! One call of a tool: what it works with, and what it has to say beside its result.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use sandtest_spec::Redactor;
use sandtest_store::{Progress, Store};
use serde::Serialize;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Settings;
use crate::connections::Connections;
use crate::failure::Result;
use crate::sandbox::Sessions;

/// An agent that edits a file must not write the labels back into it.
const REDACTED: &str = "credentials are shown as `[NAME]`; the sandbox still has their real values";

/// Clones are the same call.
#[derive(Clone)]
pub(crate) struct Call {
    pub settings: Arc<Settings>,
    pub store: Store,
    pub shared: Arc<Shared>,
    pub progress: Progress,
    notes: Arc<Mutex<Notes>>,
}

/// What lasts from one call to the next.
#[derive(Default)]
pub(crate) struct Shared {
    pub connections: Connections,
    pub sessions: Sessions,
    /// The calls, and the cleaning up after them, that the server's exit waits for.
    pub tasks: TaskTracker,
    at_exit: Mutex<Vec<BoxFuture<'static, ()>>>,
}

#[derive(Default)]
struct Notes {
    warnings: Vec<String>,
    truncated: Vec<Value>,
}

impl Shared {
    pub fn at_exit(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.at_exit.lock().push(work.boxed());
    }

    pub async fn wind_down(&self) {
        self.sessions.forget_all();
        self.tasks.close();
        self.tasks.wait().await;
        let work = std::mem::take(&mut *self.at_exit.lock());
        join_all(work).await;
    }
}

impl Call {
    /// What a server's calls are [made from](Self::fresh).
    pub fn blank(settings: Settings, store: Store) -> Self {
        let (shared, progress, notes) = Default::default();
        Self { settings: settings.into(), store, shared, progress, notes }
    }

    /// Another call to the same server.
    pub fn fresh(&self, progress: Progress) -> Self {
        Self { progress, notes: Arc::default(), ..self.clone() }
    }

    pub fn warn(&self, warning: impl Into<String>) {
        let (warning, warnings) = (warning.into(), &mut self.notes.lock().warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Warns of every argument that is still in `arguments`, once those that count have been taken out.
    pub fn warn_of_unused(&self, path: &str, arguments: &impl Serialize) {
        fn find(path: &str, value: &Value, found: &mut Vec<String>) {
            match value {
                Value::Null => {}
                Value::Object(fields) => {
                    fields.iter().for_each(|(name, value)| find(&format!("{path}.{name}"), value, found));
                }
                _ => found.push(format!("`{}`", path.trim_start_matches('.'))),
            }
        }
        let mut unused = Vec::new();
        find(path, &json!(arguments), &mut unused);
        if !unused.is_empty() {
            self.warn(format!("without effect here: {}", unused.join(", ")));
        }
    }

    /// Says that `field` has only `returned` of `total` bytes, if that is fewer.
    pub fn note_cut(&self, field: &str, returned: usize, total: u64) {
        if (returned as u64) < total {
            let note = json!({ "field": field, "returnedBytes": returned, "totalBytes": total });
            self.notes.lock().truncated.push(note);
        }
    }

    /// The first `limit` bytes of `text`, with a note if that is not all.
    pub fn cut<'a>(&self, field: &str, text: &'a str, limit: usize) -> &'a str {
        let kept = &text[..text.floor_char_boundary(limit)];
        self.note_cut(field, kept.len(), text.len() as u64);
        kept
    }

    /// Runs `work` off the runtime's thread, so that other calls go on.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let call = self.clone();
        tokio::task::spawn_blocking(move || work(&call)).await?
    }

    /// Has `work` done when the result is dropped, as it is when the call is cancelled.
    pub fn on_drop(&self, work: impl Future<Output = Result<()>> + Send + 'static) -> Cleanup {
        Cleanup { work: Mutex::new(Some(work.boxed())), owed: self.shared.tasks.token() }
    }

    /// Redacts bytes that the reply will carry in an encoding.
    pub fn redacted<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let redacted = Redactor::current().bytes(bytes);
        if let Cow::Owned(_) = redacted {
            self.warn(REDACTED);
        }
        redacted
    }

    /// The reply, which is redacted here.
    pub fn envelope(&self, outcome: Result<Value>) -> Value {
        let mut envelope = json!({ "ok": outcome.is_ok() });
        match outcome {
            Ok(data) => envelope["data"] = data,
            Err(failure) => envelope["error"] = json!(failure),
        }
        let redactor = Redactor::current();
        let cut_lengths = Vec::from_iter(
            self.notes.lock().truncated.iter().filter_map(|note| note["returnedBytes"].as_u64()),
        );
        if redact_cut_ends(&mut envelope, &cut_lengths, &redactor) | redactor.json(&mut envelope) {
            self.warn(REDACTED);
        }
        let Notes { mut warnings, truncated } = std::mem::take(&mut *self.notes.lock());
        warnings.iter_mut().for_each(|warning| _ = redactor.string(warning));
        if !warnings.is_empty() {
            envelope["warnings"] = warnings.into();
        }
        if !truncated.is_empty() {
            envelope["truncated"] = truncated.into();
        }
        envelope
    }
}

/// Redacts the texts of these `lengths`, which may end inside a credential. Returns whether that changed one.
fn redact_cut_ends(value: &mut Value, lengths: &[u64], redactor: &Redactor) -> bool {
    let within = |changed, inner| redact_cut_ends(inner, lengths, redactor) | changed;
    match value {
        Value::String(text) if lengths.contains(&(text.len() as u64)) => {
            let redacted = redactor.excerpt(text);
            std::mem::replace(text, redacted) != *text
        }
        Value::Array(items) => items.iter_mut().fold(false, within),
        Value::Object(fields) => fields.values_mut().fold(false, within),
        _ => false,
    }
}

/// Work that is owed however a call ends.
#[must_use = "the work is done when this is dropped"]
pub(crate) struct Cleanup {
    /// The lock is never taken; it lets a task that holds this be shared.
    work: Mutex<Option<BoxFuture<'static, Result<()>>>>,
    owed: TaskTrackerToken,
}

impl Cleanup {
    pub async fn now(mut self) -> Result<()> {
        match self.work.get_mut().take() {
            Some(work) => self.owed.task_tracker().spawn(work).await?,
            None => Ok(()),
        }
    }

    pub fn dismiss(mut self) {
        self.work.get_mut().take();
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure.
        if let (Some(work), Ok(runtime)) = (self.work.get_mut().take(), tokio::runtime::Handle::try_current())
        {
            self.owed.task_tracker().spawn_on(work, &runtime);
        }
    }
}
