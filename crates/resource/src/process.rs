//! The process of a resource's server, and its log.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use sandtest_sandbox::{Command, Control, Error, Event, Events, Exit, Pid, Process, Signal, View};
use tokio::sync::watch;

use crate::LogSink;

const TAIL_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 16 << 10;
/// How long a server may take to end, or its output to arrive.
const DEADLINE: Duration = Duration::from_secs(60);

/// How a server ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ended {
    /// Its exit code or signal.
    pub exit: Exit,
    /// Its last lines of output.
    pub tail: Vec<String>,
}

/// A server's process. Dropping this kills it.
pub struct ServerProcess {
    control: Control,
    status: watch::Sender<Status>,
}

#[derive(Default)]
struct Status {
    exit: Option<Exit>,
    /// Whether no more events can come.
    is_drained: bool,
    /// How much output has been read.
    bytes: u64,
    tail: VecDeque<String>,
    unfinished_line: Vec<u8>,
    log: Option<LogSink>,
}

impl ServerProcess {
    /// Starts `command`. Its output is kept only for [`Ended::tail`] until [`Self::log_to`] is called.
    pub async fn spawn(view: &View, command: Command) -> Result<Self, Error> {
        let process = view.spawn(Command { merge_stderr: true, kill_on_drop: true, ..command }).await?;
        Ok(Self::follow(process, None))
    }

    /// Takes on a server that is running, such as a restored one.
    pub fn follow(process: Process, log: Option<LogSink>) -> Self {
        let status = watch::Sender::new(Status { log, ..Status::default() });
        tokio::spawn(follow(process.events, status.clone()));
        Self { control: process.control, status }
    }

    /// Its id inside the sandbox.
    pub fn pid(&self) -> Pid {
        self.control.pid()
    }

    /// Sends the lines that come from now on to `log`.
    pub async fn log_to(&self, log: Option<LogSink>) -> Result<(), Error> {
        self.catch_up().await?;
        self.status.send_modify(|status| status.log = log);
        Ok(())
    }

    /// How it ended, if that is known already.
    pub fn ended(&self) -> Option<Ended> {
        let status = self.status.borrow();
        status.exit.map(|exit| Ended { exit, tail: status.tail.iter().cloned().collect() })
    }

    /// Waits until all that it has written so far has been read, and [`Self::ended`] is up to date.
    pub async fn catch_up(&self) -> Result<(), Error> {
        if self.status.borrow().exit.is_some() {
            return Ok(());
        }
        let activity = self.control.activity().await?;
        self.until(|status| status.bytes >= activity.written && activity.exit.is_none()).await
    }

    /// Sends `signal`, unless it has ended.
    pub async fn signal(&self, signal: Signal) -> Result<(), Error> {
        if self.status.borrow().exit.is_none() {
            self.control.signal(signal).await?;
        }
        Ok(())
    }

    /// Sends `signal`, and waits for its end.
    pub async fn stop(&self, signal: Signal) -> Result<(), Error> {
        self.signal(signal).await?;
        self.until(|_| false).await
    }

    /// Waits for a condition, or for the exit.
    async fn until(&self, holds: impl Fn(&Status) -> bool) -> Result<(), Error> {
        let is_reached = |status: &Status| status.exit.is_some() || holds(status);
        let mut status = self.status.subscribe();
        let waited =
            tokio::time::timeout(DEADLINE, status.wait_for(|it| it.is_drained || is_reached(it))).await;
        match waited {
            Ok(Ok(status)) if is_reached(&status) => Ok(()),
            Ok(_) => Err(Error::Lost(io::ErrorKind::UnexpectedEof.into())),
            Err(_) => Err(Error::Lost(io::ErrorKind::TimedOut.into())),
        }
    }
}

async fn follow(mut events: Events, status: watch::Sender<Status>) {
    while let Ok(Some(event)) = events.next().await {
        status.send_modify(|status| match event {
            Event::Output(_, bytes) => status.add_output(&bytes),
            Event::Exited(exit) => {
                status.end_line();
                status.exit = Some(exit);
            }
        });
    }
    status.send_modify(|status| status.is_drained = true);
}

impl Status {
    fn add_output(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished_line.len() > MAX_LINE_BYTES {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line =
            String::from_utf8_lossy(std::mem::take(&mut self.unfinished_line).trim_ascii_end()).into_owned();
        if line.is_empty() {
            return;
        }
        if let Some(log) = &self.log {
            log(&line);
        }
        self.tail.push_back(line);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_LINES));
    }
}
