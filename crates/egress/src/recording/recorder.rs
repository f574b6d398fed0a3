//! Records the responses of real hosts, and forwards each chunk to the client as it arrives.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;
use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Player;
use super::raw::{Data, RawExchange, text};
use crate::body::{self, Frames};
use crate::request::Request;

/// How long a response is still recorded after its client has disconnected or its test has ended. SDKs
/// disconnect at the last event, before the stream ends.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Recorder {
    exchanges: Mutex<VecDeque<RawExchange>>,
    in_progress: TaskTracker,
    stop: CancellationToken,
}

/// An exchange whose response has not arrived yet.
pub struct PendingExchange {
    recorder: Arc<Recorder>,
    exchange: RawExchange,
    in_progress: TaskTrackerToken,
}

impl Recorder {
    pub fn begin(self: Arc<Self>, player: &Player, request: &Request, sent: &Bytes) -> PendingExchange {
        let exchange = RawExchange {
            path: player.path.clone(),
            test: player.test.clone(),
            request: Request { body: None, multipart: None, ..request.clone() },
            sent: Data(sent.clone()),
            status: 0,
            headers: Vec::new(),
            chunks: Vec::new(),
            ended: false,
            is_too_large: false,
        };
        PendingExchange { in_progress: self.in_progress.token(), recorder: self, exchange }
    }

    /// Returns the recorded exchanges, after a limited wait for responses in progress.
    pub async fn finish(&self) -> VecDeque<RawExchange> {
        self.in_progress.close();
        if timeout(GRACE, self.in_progress.wait()).await.is_err() {
            self.stop.cancel();
            // Exchanges that are still pending after this wait have no response head, and are not recorded.
            timeout(GRACE, self.in_progress.wait()).await.log_ignored();
        }
        std::mem::take(&mut *self.exchanges.lock())
    }
}

impl PendingExchange {
    pub fn record(self, response: Response<Frames>) -> Response<Frames> {
        let Self { recorder, mut exchange, in_progress } = self;
        let (head, mut frames) = response.into_parts();
        exchange.status = head.status.as_u16();
        exchange.headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect();
        let (sender, mut receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            let copy = async {
                let mut size = 0;
                while let Some(frame) = frames.next().await {
                    let failed = frame.is_err();
                    if let Some(chunk) = frame.iter().find_map(|frame| frame.data_ref()) {
                        size += chunk.len();
                        exchange.chunks.push(Data(chunk.clone()));
                        if size > body::MAX_BYTES {
                            (exchange.is_too_large, exchange.chunks) = (true, Vec::new());
                        }
                    }
                    // Keep recording even if the client has disconnected.
                    sender.send(frame).await.log_ignored();
                    if failed {
                        return;
                    }
                }
                exchange.ended = true;
            };
            let was_stopped = tokio::select! {
                () = copy => false,
                () = async { sender.closed().await; sleep(GRACE).await } => false,
                () = recorder.stop.cancelled() => true,
            };
            recorder.exchanges.lock().push_back(exchange);
            drop(in_progress);
            if was_stopped {
                // Send an error, so that even a slow client does not take the cut for the end of the
                // response.
                sender.send(Err(io::Error::other("recording ended"))).await.log_ignored();
            }
        });
        Response::from_parts(head, stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }
}

#[cfg(test)]
mod tests {
    use hyper::body::Frame;

    use super::*;

    #[tokio::test]
    async fn a_slow_client_sees_that_its_response_was_cut_when_recording_ended() {
        let recorder = Arc::new(Recorder::default());
        let player = Player::new("unused".into(), None);
        let pending = recorder.clone().begin(&player, &Request::default(), &Bytes::new());
        let endless = stream::repeat_with(|| Ok(Frame::data(Bytes::from_static(b"more"))));
        let response = pending.record(Response::new(endless.boxed())).into_body();
        // The recording task fills the client's queue before it yields back.
        tokio::task::yield_now().await;

        recorder.stop.cancel();
        recorder.in_progress.close();
        recorder.in_progress.wait().await;
        let frames: Vec<_> = response.collect().await;
        assert!(matches!(frames[..], [Ok(_), .., Err(_)]));
    }
}
