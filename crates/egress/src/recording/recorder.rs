//! Keeps what real hosts answer, while passing each chunk on as it arrives.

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
use super::take::{Data, Take, text};
use crate::call::Request;
use crate::web::{Frames, MAX_BODY_BYTES};

/// How long an answer may go on once its client has left, or its test has ended. SDKs stop at the last event.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Recorder {
    takes: Mutex<VecDeque<Take>>,
    under_way: TaskTracker,
    stop: CancellationToken,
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
            request: Request { body: None, ..request.clone() },
            sent: Data(sent.clone()),
            status: 0,
            headers: Vec::new(),
            chunks: Vec::new(),
            ended: false,
            is_too_large: false,
        };
        Tape { under_way: self.under_way.token(), recorder: self, take }
    }

    /// Waits a while for responses that are under way.
    pub async fn finish(&self) -> VecDeque<Take> {
        self.under_way.close();
        if timeout(GRACE, self.under_way.wait()).await.is_err() {
            self.stop.cancel();
            // What is left after this has had no answer at all.
            timeout(GRACE, self.under_way.wait()).await.log_ignored();
        }
        std::mem::take(&mut *self.takes.lock())
    }
}

impl Tape {
    pub fn record(self, response: Response<Frames>) -> Response<Frames> {
        let Self { recorder, mut take, under_way } = self;
        let (head, mut frames) = response.into_parts();
        take.status = head.status.as_u16();
        take.headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect();
        let (sender, mut receiver) = mpsc::channel(16);
        tokio::spawn(async move {
            let copy = async {
                let mut size = 0;
                while let Some(frame) = frames.next().await {
                    let failed = frame.is_err();
                    if let Some(chunk) = frame.iter().find_map(|frame| frame.data_ref()) {
                        size += chunk.len();
                        take.chunks.push(Data(chunk.clone()));
                        if size > MAX_BODY_BYTES {
                            (take.is_too_large, take.chunks) = (true, Vec::new());
                        }
                    }
                    // The rest is worth keeping even if the client has had enough.
                    sender.send(frame).await.log_ignored();
                    if failed {
                        return;
                    }
                }
                take.ended = true;
            };
            let was_stopped = tokio::select! {
                () = copy => false,
                () = async { sender.closed().await; sleep(GRACE).await } => false,
                () = recorder.stop.cancelled() => true,
            };
            recorder.takes.lock().push_back(take);
            drop(under_way);
            if was_stopped {
                // However far behind the client is, it must not take this for the answer's end.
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
    async fn a_slow_client_sees_that_its_answer_was_cut_when_recording_ended() {
        let recorder = Arc::new(Recorder::default());
        let player = Player::new("unused".into(), None);
        let tape = recorder.clone().tape(&player, &Request::default(), &Bytes::new());
        let endless = stream::repeat_with(|| Ok(Frame::data(Bytes::from_static(b"more"))));
        let answer = tape.record(Response::new(endless.boxed())).into_body();
        // The tape fills the client's queue before it lets us go on.
        tokio::task::yield_now().await;

        recorder.stop.cancel();
        recorder.under_way.close();
        recorder.under_way.wait().await;
        let frames: Vec<_> = answer.collect().await;
        assert!(matches!(frames[..], [Ok(_), .., Err(_)]));
    }
}
