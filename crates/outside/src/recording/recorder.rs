//! Keeps what real hosts answer, while passing each chunk on as it arrives.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::credentials::{Credentials, is_credential_header};
use super::file::{Content, Exchange, Question, Recording, Reply};
use super::{Player, RecordingError};
use crate::call::{Request, header_texts};
use crate::secrets::Scrubber;
use crate::web::{Frames, MAX_BODY_BYTES};

/// How long an answer may go on once its client has left, or the tests have ended. SDKs stop at the last event.
const GRACE: Duration = Duration::from_secs(5);

/// Headers that differ from one call to the next, or that describe a connection rather than an answer.
const PASSING_HEADERS: [&str; 16] = [
    "age",
    "alt-svc",
    "connection",
    "content-length",
    "date",
    "expires",
    "keep-alive",
    "nel",
    "report-to",
    "server",
    "server-timing",
    "transfer-encoding",
    "via",
    "x-cache",
    "x-runtime",
    "x-served-by",
];
/// Parts of the names of such headers, and of those that name the caller's account.
const PASSING_WORDS: [&str; 11] = [
    "cf-",
    "ratelimit",
    "rate-limit",
    "request-id",
    "requestid",
    "trace",
    "-time",
    "-ms",
    "x-amz-id",
    "organization",
    "-project",
];

#[derive(Default)]
pub struct Recorder {
    takes: Mutex<Vec<Take>>,
    under_way: TaskTracker,
    stop: CancellationToken,
}

/// One exchange as it happened, credentials and all.
struct Take {
    path: PathBuf,
    test: Option<String>,
    request: Request,
    sent: Bytes,
    status: u16,
    headers: HeaderMap,
    chunks: Vec<Bytes>,
    ended: bool,
}

/// An exchange whose answer is still to come.
pub struct Tape {
    recorder: Arc<Recorder>,
    take: Take,
    under_way: TaskTrackerToken,
}

impl Recorder {
    pub fn tape(self: Arc<Self>, player: &Player, request: &Request, sent: &Bytes) -> Tape {
        let take = Take {
            path: player.path.clone(),
            test: player.test.clone(),
            request: request.clone(),
            sent: sent.clone(),
            status: 0,
            headers: HeaderMap::new(),
            chunks: Vec::new(),
            ended: false,
        };
        Tape { under_way: self.under_way.token(), recorder: self, take }
    }

    pub async fn finish(&self) -> Result<Vec<PathBuf>, RecordingError> {
        self.under_way.close();
        if timeout(GRACE, self.under_way.wait()).await.is_err() {
            self.stop.cancel();
            // What is left after this has had no answer at all.
            timeout(GRACE, self.under_way.wait()).await.ok();
        }
        let takes = std::mem::take(&mut *self.takes.lock());
        let saved = tokio::task::spawn_blocking(|| save(takes)).await;
        saved.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl Tape {
    pub fn record(self, response: Response<Frames>) -> Response<Frames> {
        let Self { recorder, mut take, under_way } = self;
        let (head, mut frames) = response.into_parts();
        (take.status, take.headers) = (head.status.as_u16(), head.headers.clone());
        let (sender, mut receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            let copy = async {
                let mut size = 0;
                while let Some(frame) = frames.next().await {
                    let failed = frame.is_err();
                    if let Some(chunk) =
                        frame.iter().find_map(|frame| frame.data_ref()).filter(|_| size <= MAX_BODY_BYTES)
                    {
                        size += chunk.len();
                        take.chunks.push(chunk.clone());
                    }
                    // The rest is worth keeping even if the client has had enough.
                    sender.send(frame).await.ok();
                    if failed {
                        return;
                    }
                }
                take.ended = true;
            };
            tokio::select! {
                () = copy => {}
                () = async { sender.closed().await; sleep(GRACE).await } => {}
                () = recorder.stop.cancelled() => drop(sender.try_send(Err(std::io::Error::other("recording ended")))),
            }
            recorder.takes.lock().push(take);
            drop(under_way);
        });
        Response::from_parts(head, stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }
}

/// Replaces, in each file, the exchanges of the tests that were recorded. A failure spares the other files.
fn save(mut takes: Vec<Take>) -> Result<Vec<PathBuf>, RecordingError> {
    let mut failure = None;
    let mut credentials = Credentials::default();
    // A token from one answer may turn up in any other exchange, so all are learnt before any is written.
    takes.iter_mut().for_each(|take| take.give_up_credentials(&mut credentials));
    let scrubber = credentials.scrubber();
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for take in takes {
        if take.chunks.iter().map(Bytes::len).sum::<usize>() > MAX_BODY_BYTES {
            failure = Some(RecordingError::TooLarge(scrubber.text(take.request.url_without_query())));
        } else {
            files.entry(take.path.clone()).or_default().push(take.into_exchange(&scrubber));
        }
    }
    let paths = files.keys().cloned().collect();
    for (path, new) in files {
        let old = match Recording::load(&path) {
            Err(RecordingError::Missing(_)) => Ok(Recording::empty()),
            loaded => loaded,
        };
        let saved = old.and_then(|mut recording| {
            recording.exchanges.retain(|old| new.iter().all(|new: &Exchange| new.test != old.test));
            recording.exchanges.extend(new);
            // Calls that run side by side end in any order. The sort is stable, so repeats keep theirs.
            recording
                .exchanges
                .sort_by_cached_key(|one| (one.test.clone(), serde_json::json!(one.request).to_string()));
            recording.save(&path)
        });
        failure = failure.or(saved.err());
    }
    failure.map_or(Ok(paths), Err)
}

impl Take {
    fn give_up_credentials(&mut self, credentials: &mut Credentials) {
        for (name, value) in &self.request.headers {
            credentials.learn_header(name, value);
        }
        for (name, value) in &mut self.headers {
            credentials.learn_header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
            *value = credentials
                .take_from(value.as_bytes())
                .try_into()
                .unwrap_or(http::HeaderValue::from_static(""));
        }
        self.request.url =
            String::from_utf8_lossy(&credentials.take_from(self.request.url.as_bytes())).into();
        self.sent = credentials.take_from(&self.sent).into();
        self.clean_answer(|answer| credentials.take_from(answer));
    }

    /// A credential may lie across chunks, so an answer that had one becomes a single chunk.
    fn clean_answer(&mut self, clean: impl FnOnce(&[u8]) -> Vec<u8>) {
        let answer = self.chunks.concat();
        let cleaned = clean(&answer);
        if cleaned != answer {
            self.chunks = vec![cleaned.into()];
        }
    }

    fn into_exchange(mut self, scrubber: &Scrubber) -> Exchange {
        self.clean_answer(|answer| scrubber.whole(answer));
        self.request.url = scrubber.text(&self.request.url);
        let mut headers = header_texts(&self.headers);
        headers.retain(|name, _| is_worth_keeping(name));
        headers.values_mut().for_each(|value| *value = scrubber.text(value));
        let kind = headers.get(CONTENT_TYPE.as_str()).map_or("", String::as_str);
        let body = match Content::of(&self.chunks.concat()) {
            Some(Content::Text(text)) => Some(self.in_chunks(text, kind)),
            whole => whole,
        };
        Exchange {
            request: Question::new(&self.request, &scrubber.whole(&self.sent)),
            response: Reply { status: self.status, headers, body, cut: !self.ended },
            test: self.test,
        }
    }

    /// Where the network cut a stream is chance, so streams of events or lines are cut at those instead.
    fn in_chunks(&self, text: String, kind: &str) -> Content {
        let ends = if kind.contains("event-stream") {
            ["\r\n\r\n", "\n\n"].into_iter().find(|ending| text.contains(ending))
        } else {
            kind.contains("json").then_some("\n")
        };
        let arrived = || self.chunks.iter().map(|chunk| String::from_utf8(chunk.to_vec()).ok()).collect();
        let chunks: Option<Vec<_>> = match ends {
            Some(ending) => Some(text.split_inclusive(ending).map(str::to_owned).collect()),
            None if kind.starts_with("text/plain") && self.chunks.len() > 1 => arrived(),
            None => None,
        };
        chunks.map_or(Content::Text(text), Content::Chunks)
    }
}

fn is_worth_keeping(header: &str) -> bool {
    let is_passing =
        PASSING_HEADERS.contains(&header) || PASSING_WORDS.iter().any(|word| header.contains(word));
    !is_passing && !is_credential_header(header)
}
