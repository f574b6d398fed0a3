//! Running a process to its end, within limits.

use std::time::Duration;

use tokio::io::AsyncWriteExt;

use crate::{Channel, Error, Event, Exit, Process, Signal};

/// How to collect a command's output.
#[derive(Clone, Debug)]
pub struct Capture {
    /// Bytes to feed it. Without them its input is empty.
    pub stdin: Option<Vec<u8>>,
    /// When to kill its process group.
    pub timeout: Duration,
    /// The most to keep of stdout, and of stderr.
    pub max_bytes: usize,
    /// Which end to keep of more than that.
    pub keep: Keep,
}

impl Capture {
    /// Keeps the last mebibyte of each channel, where errors usually are.
    pub fn within(timeout: Duration) -> Self {
        Self { stdin: None, timeout, max_bytes: 1 << 20, keep: Keep::Tail }
    }
}

/// An end of some output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Its beginning.
    Head,
    /// Its end.
    Tail,
}

/// How a command went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// Whether we killed it for taking too long.
    pub timed_out: bool,
    /// Its standard output.
    pub stdout: Captured,
    /// Its standard error.
    pub stderr: Captured,
}

impl Output {
    /// Whether it returned 0 in time.
    pub fn success(&self) -> bool {
        self.exit.success() && !self.timed_out
    }
}

/// The output of one channel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Captured {
    /// What was kept.
    pub bytes: Vec<u8>,
    /// How much was written.
    pub total: u64,
}

impl Captured {
    /// What was kept, with invalid UTF-8 replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Whether some was left out.
    pub fn is_cut(&self) -> bool {
        self.total > self.bytes.len() as u64
    }

    fn push(&mut self, chunk: &[u8], capture: &Capture) {
        self.total += chunk.len() as u64;
        self.bytes.extend_from_slice(chunk);
        // Trimming only at twice the limit keeps a flood's cost linear.
        if self.bytes.len() / 2 > capture.max_bytes {
            self.trim(capture);
        }
    }

    fn trim(&mut self, capture: &Capture) {
        match capture.keep {
            Keep::Head => self.bytes.truncate(capture.max_bytes),
            Keep::Tail => drop(self.bytes.drain(..self.bytes.len().saturating_sub(capture.max_bytes))),
        }
    }
}

impl Process {
    /// Collects output until the process exits. Children that it leaves behind run on.
    pub async fn output(mut self, mut capture: Capture) -> Result<Output, Error> {
        if let (Some(mut stdin), Some(bytes)) = (self.stdin.take(), capture.stdin.take()) {
            // A command may exit without reading its input, so a failed write is not an error.
            tokio::spawn(async move { stdin.write_all(&bytes).await });
        }
        let (mut stdout, mut stderr) = (Captured::default(), Captured::default());
        let mut deadline = std::pin::pin!(tokio::time::sleep(capture.timeout));
        let mut timed_out = false;
        let exit = loop {
            tokio::select! {
                event = self.events.next() => match event? {
                    Some(Event::Output(Channel::Stdout, chunk)) => stdout.push(&chunk, &capture),
                    Some(Event::Output(Channel::Stderr, chunk)) => stderr.push(&chunk, &capture),
                    Some(Event::Exited(_)) | None => break self.events.exit().await?,
                },
                () = &mut deadline, if !timed_out => {
                    timed_out = true;
                    self.control.signal_group(Signal::KILL).await?;
                }
            }
        };
        stdout.trim(&capture);
        stderr.trim(&capture);
        Ok(Output { exit, timed_out, stdout, stderr })
    }
}
