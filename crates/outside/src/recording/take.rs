//! Turns exchanges as they happened into recordings: without credentials, or what differs each time.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::RecordingError;
use super::credentials::{Credentials, is_credential_header};
use super::file::{Content, Exchange, Question, Recording, Reply};
use crate::call::{Request, header_texts};
use crate::secrets::Scrubber;
use crate::web::MAX_BODY_BYTES;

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

/// One exchange as it happened, credentials and all.
pub(super) struct Take {
    pub path: PathBuf,
    pub test: Option<String>,
    pub request: Request,
    pub sent: Bytes,
    pub status: u16,
    pub headers: HeaderMap,
    pub chunks: Vec<Bytes>,
    pub ended: bool,
}

/// Replaces, in each file, the exchanges of the tests that were recorded. A failure spares the other files.
pub(super) fn save(mut takes: Vec<Take>) -> Result<Vec<PathBuf>, RecordingError> {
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
