//! Serves responses from a recording.

use std::collections::HashSet;
use std::path::PathBuf;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::RecordingError;
use super::compare::differences;
use super::file::{Exchange, RecordedRequest, Recording};
use crate::request::Request;
use crate::stub_response::StubResponse;

const MAX_SHOWN_DIFFERENCES: usize = 8;

/// One `replay` stub during one test.
pub struct Player {
    pub(super) path: PathBuf,
    pub(super) test: Option<String>,
    recording: OnceCell<Recording>,
    /// The indices of the exchanges that have been replayed.
    played: Mutex<HashSet<usize>>,
}

impl Player {
    pub fn new(path: PathBuf, test: Option<String>) -> Self {
        Self { path, test, recording: OnceCell::new(), played: Mutex::default() }
    }

    /// A request that was recorded several times gets its responses in order, and then the last one repeats.
    pub async fn play(&self, request: &Request, body: &[u8]) -> Result<StubResponse, RecordingError> {
        let exchanges = &self.recording.get_or_try_init(|| self.load()).await?.exchanges;
        let sent = RecordedRequest::new(request, body);
        let matching =
            (0..exchanges.len()).filter(|&index| differences(&exchanges[index].request, &sent).is_empty());
        let mut candidates: Vec<_> = matching.collect();
        // A new or renamed test gets the responses of the first test that recorded the same request.
        let mut tests = candidates.iter().map(|&index| &exchanges[index].test);
        let test = tests.clone().find(|&test| *test == self.test).or_else(|| tests.next());
        candidates.retain(|&index| Some(&exchanges[index].test) == test);

        let mut played = self.played.lock();
        let Some(&index) = candidates.iter().find(|&&index| played.insert(index)).or(candidates.last())
        else {
            return Err(RecordingError::NoMatch {
                path: self.path.clone(),
                nearest: nearest(exchanges, &sent),
            });
        };
        exchanges[index].response.to_stub_response().map_err(|error| RecordingError::Invalid {
            path: self.path.clone(),
            reason: format!("the base64 of exchange {} is wrong ({error})", index + 1),
        })
    }

    async fn load(&self) -> Result<Recording, RecordingError> {
        let path = self.path.clone();
        let loaded = tokio::task::spawn_blocking(move || Recording::load(&path)).await;
        loaded.map_err(|error| RecordingError::Io {
            verb: "read",
            path: self.path.clone(),
            error: error.into(),
        })?
    }
}

/// The lines that show the recorded request which is most like `sent`.
fn nearest(exchanges: &[Exchange], sent: &RecordedRequest) -> String {
    let candidates =
        exchanges.iter().map(|exchange| (&exchange.request, differences(&exchange.request, sent)));
    let distance =
        |(recorded, found): &(&RecordedRequest, Vec<String>)| (recorded.url != sent.url, found.len());
    let Some((recorded, mut found)) = candidates.min_by_key(distance) else { return String::new() };
    if found.len() > MAX_SHOWN_DIFFERENCES {
        let hidden = found.split_off(MAX_SHOWN_DIFFERENCES).len();
        found.push(format!("and {hidden} more"));
    }
    format!("\nThe nearest is {} {}, which differs:\n  {}", recorded.method, recorded.url, found.join("\n  "))
}
