//! The context of one tool call: the server's state, and the warnings that go into the reply.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sandtest_spec::Redactor;
use sandtest_store::{Progress, Store};
use serde::Serialize;
use serde_json::{Value, json};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Settings;
use crate::failure::Result;
use crate::state::ServerState;

/// Warns of redaction, so that an agent that edits a file does not write `[NAME]` back into it.
const REDACTED: &str = "credentials are shown as `[NAME]`; the sandbox still has their real values";

/// The context of one tool call. Clones share its warnings.
#[derive(Clone)]
pub(crate) struct Call {
    pub settings: Arc<Settings>,
    pub store: Store,
    pub server: Arc<ServerState>,
    pub progress: Progress,
    notes: Arc<Mutex<Notes>>,
}

#[derive(Default)]
struct Notes {
    warnings: Vec<String>,
    truncated: Vec<Value>,
}

impl Call {
    /// The template from which [`Self::for_request`] makes each call of a server.
    pub fn template(settings: Settings, store: Store) -> Self {
        let (server, progress, notes) = Default::default();
        Self { settings: settings.into(), store, server, progress, notes }
    }

    /// A new call to the same server, with its own progress and warnings.
    pub fn for_request(&self, progress: Progress) -> Self {
        Self { progress, notes: Arc::default(), ..self.clone() }
    }

    pub fn warn(&self, warning: impl Into<String>) {
        let (warning, warnings) = (warning.into(), &mut self.notes.lock().warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// Warns of each value that is left in `arguments`. Callers take out the values that they use first.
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

    /// Notes that `field` was truncated to `returned` of `total` bytes, if it was.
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

    /// Returns a guard that runs `work` when it is dropped, which also happens when the call is cancelled.
    pub fn on_drop(&self, work: impl Future<Output = Result<()>> + Send + 'static) -> Cleanup {
        Cleanup { work: Mutex::new(Some(work.boxed())), token: self.server.tasks.token() }
    }

    /// Redacts bytes before they are encoded for the reply.
    pub fn redacted<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let redacted = Redactor::current().bytes(bytes);
        if let Cow::Owned(_) = redacted {
            self.warn(REDACTED);
        }
        redacted
    }

    /// Builds the reply from the outcome and the warnings, and redacts it.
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

/// Redacts the truncated strings, recognised by their `lengths`, because they may end in the middle of a
/// credential. Returns whether any string changed.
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

/// A guard that runs its work however the call ends, unless it is dismissed.
#[must_use = "the work is done when this is dropped"]
pub(crate) struct Cleanup {
    /// The mutex is never locked. It only makes this type `Sync`.
    work: Mutex<Option<BoxFuture<'static, Result<()>>>>,
    token: TaskTrackerToken,
}

impl Cleanup {
    pub async fn now(mut self) -> Result<()> {
        match self.work.get_mut().take() {
            Some(work) => self.token.task_tracker().spawn(work).await?,
            None => Ok(()),
        }
    }

    pub fn dismiss(mut self) {
        self.work.get_mut().take();
    }
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        // The result is dropped, because the call has ended and cannot report a failure.
        if let (Some(work), Ok(runtime)) = (self.work.get_mut().take(), tokio::runtime::Handle::try_current())
        {
            self.token.task_tracker().spawn_on(work, &runtime);
        }
    }
}
