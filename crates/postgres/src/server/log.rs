//! Reads the server's log, which tells when it is ready and who connects.

use std::collections::VecDeque;

use sandtest_sandbox::{Event, Events, Exit};
use tokio::sync::watch;

use crate::LogSink;
use crate::client::ADMIN;
use crate::trace::{Journal, Recorder};

const TAIL_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Status {
    pub recorder: Option<Recorder>,
    /// Whether it accepts connections, which it does not while it recovers from a crash.
    pub ready: bool,
    pub app_connected: bool,
    /// Whether one of its processes has died.
    pub crashed: bool,
    pub exit: Option<Exit>,
    /// How much output has been read.
    pub bytes: u64,
    pub tail: VecDeque<String>,
    unfinished_line: Vec<u8>,
}

/// The channel closes without an exit if the sandbox is lost.
pub(super) fn follow(mut events: Events, sink: Option<LogSink>, status: Status) -> watch::Receiver<Status> {
    let (sender, receiver) = watch::channel(status);
    tokio::spawn(async move {
        loop {
            let event = tokio::select! {
                event = events.next() => event,
                () = sender.closed() => break,
            };
            let Ok(Some(event)) = event else { break };
            let mut lines = Vec::new();
            sender.send_modify(|status| match &event {
                Event::Output(_, bytes) => {
                    let filtered = status.recorder.as_mut().map(|recorder| recorder.filter(bytes));
                    lines = status.read(filtered.as_ref().map_or(bytes, |text| text.as_bytes()));
                }
                Event::Exited(exit) => status.exit = Some(*exit),
            });
            if let Some(sink) = &sink {
                lines.iter().for_each(|line| sink(line));
            }
            if let Event::Output(_, bytes) = event {
                sender.send_modify(|status| status.bytes += bytes.len() as u64);
            }
        }
    });
    receiver
}

impl Status {
    pub fn new(recorder: Option<Recorder>) -> Self {
        Self { recorder, ..Self::default() }
    }

    /// A copy for a restored server, whose output is counted from 0 and whose statements go to `journal`.
    pub fn fork(&self, journal: Option<Journal>) -> Self {
        let recorder = self.recorder.as_ref().zip(journal).map(|(recorder, journal)| recorder.fork(journal));
        Self {
            recorder,
            bytes: 0,
            tail: self.tail.clone(),
            unfinished_line: self.unfinished_line.clone(),
            ..*self
        }
    }

    /// Returns the lines that are worth showing.
    fn read(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut shown = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = MAX_LINE_BYTES - self.unfinished_line.len();
            self.unfinished_line.extend(piece.iter().take(room));
            if piece.ends_with(b"\n") {
                let line = String::from_utf8_lossy(&self.unfinished_line).trim_end().to_owned();
                self.unfinished_line.clear();
                shown.extend(self.note(line));
            }
        }
        shown
    }

    fn note(&mut self, line: String) -> Option<String> {
        // The code is there with `log_error_verbosity = verbose`.
        let message =
            line.split_once("LOG:  ").map_or("", |(_, message)| message.trim_start_matches("00000: "));
        if let Some(session) = message.strip_prefix("connection authorized: ") {
            self.app_connected |=
                !session.split(' ').any(|field| field.strip_prefix("application_name=") == Some(ADMIN));
            return None;
        }
        let connection_messages =
            ["connection received: ", "connection authenticated: ", "replication connection authorized: "];
        if connection_messages.iter().any(|start| message.starts_with(start)) {
            return None;
        }
        match message {
            "database system is ready to accept connections" => self.ready = true,
            "terminating any other active server processes" => (self.ready, self.crashed) = (false, true),
            _ => {}
        }
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line.clone());
        Some(line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_apps_connections_count_and_none_is_shown() {
        let mut status = Status::default();
        let ours = b"LOG:  connection authorized: user=postgres database=app application_name=sandtest\n";
        assert!(status.read(ours).is_empty() && !status.app_connected);
        assert!(status.read(b"[7] LOG:  connection authorized: user=sandtest_app database=app\n").is_empty());
        assert!(status.app_connected);
    }

    #[test]
    fn lines_may_arrive_in_pieces_and_are_capped() {
        let mut status = Status::default();
        assert!(status.read(b"LOG:  database system is ready to ").is_empty() && !status.ready);
        assert_eq!(status.read(b"accept connections\nx").len(), 1);
        assert!(status.ready);
        status.read(&[b'x'; 2 * MAX_LINE_BYTES]);
        assert_eq!(status.read(b"\n")[0].len(), MAX_LINE_BYTES);
    }
}
