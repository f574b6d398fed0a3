//! Watches a running machine, so that its stream never breaks without an explanation.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sandtest_store::Scratch;
use tokio::io::{self, DuplexStream};
use tokio::net::UnixListener;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::BOOT_TIMEOUT_VARIABLE;
use super::qemu::Running;
use crate::{Event, Events, Exit, Sandbox};

const BUFFER_BYTES: usize = 256 << 10;
const TAIL_BYTES: usize = 8 << 10;
/// A panic's reason comes before its call trace.
const TAIL_LINES: usize = 40;
/// How long QEMU gets to exit once its stream has closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Monitor {
    pub outer: Sandbox,
    pub boot_timeout: Duration,
    pub booted: CancellationToken,
    pub shutdown: CancellationToken,
    /// Set before the stream ends, unless the machine was ended on purpose.
    pub exit_reason: Arc<OnceLock<String>>,
}

impl Monitor {
    /// Returns the agent's stream.
    pub(super) fn spawn(self, qemu: Running, files_ended: JoinHandle<String>) -> DuplexStream {
        let (near, mut far) = io::duplex(BUFFER_BYTES);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = self.shutdown.cancelled() => {}
                reason = self.until_failure(qemu, files_ended, &mut far) => drop(self.exit_reason.set(reason)),
            }
            drop(far);
            self.outer.close().await;
        });
        near
    }

    async fn until_failure(
        &self,
        qemu: Running,
        files_ended: JoinHandle<String>,
        host: &mut DuplexStream,
    ) -> String {
        let mut console = Console { events: qemu.events, tail: VecDeque::new() };
        let failure = tokio::select! {
            reason = console.until_exit() => reason,
            () = forward(qemu.listener, qemu.socket_folder, host) => {
                let reason = timeout(EXIT_TIMEOUT, console.until_exit()).await;
                reason.unwrap_or_else(|_| "the microVM's agent broke off".to_owned())
            }
            Ok(failure) = files_ended => failure,
            Err(_) = timeout(self.boot_timeout, self.booted.cancelled()) => format!(
                "the microVM did not boot within {:?}; set {BOOT_TIMEOUT_VARIABLE} to wait longer",
                self.boot_timeout
            ),
        };
        match console.last_lines() {
            lines if lines.is_empty() => format!("{failure}\nIts console is empty."),
            lines => format!("{failure}\nThe end of its console:\n  {}", lines.join("\n  ")),
        }
    }
}

/// Passes bytes between QEMU and `host` until either ends, and leaves `host` open.
async fn forward(listener: UnixListener, socket_folder: Scratch, host: &mut DuplexStream) {
    let Ok((mut qemu, _)) = listener.accept().await else { return };
    drop((listener, socket_folder));
    let ((from_guest, mut to_guest), (from_host, mut to_host)) = (qemu.split(), io::split(host));
    let mut from_guest = io::BufReader::with_capacity(BUFFER_BYTES, from_guest);
    let mut from_host = io::BufReader::with_capacity(BUFFER_BYTES, from_host);
    tokio::select! {
        _ = io::copy_buf(&mut from_guest, &mut to_host) => {}
        _ = io::copy_buf(&mut from_host, &mut to_guest) => {}
    }
}

struct Console {
    events: Events,
    tail: VecDeque<u8>,
}

impl Console {
    /// Reads until QEMU has ended, and says how. Safe to cancel.
    async fn until_exit(&mut self) -> String {
        let exit = loop {
            match self.events.next().await {
                Ok(Some(Event::Output(_, bytes))) => {
                    self.tail.extend(bytes);
                    self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
                }
                Ok(Some(Event::Exited(exit))) => break exit,
                Ok(None) | Err(_) => return "the microVM was killed".to_owned(),
            }
        };
        match exit {
            Exit::Code(0) if self.last_lines().iter().any(|line| line.contains("Kernel panic")) => {
                "the microVM's kernel panicked".to_owned()
            }
            Exit::Code(0) => "the microVM stopped".to_owned(),
            other => format!("the microVM's QEMU {other}"),
        }
    }

    fn last_lines(&mut self) -> Vec<String> {
        let text = String::from_utf8_lossy(self.tail.make_contiguous());
        let lines = text.lines().map(|line| sandtest_spec::escape_controls(line.trim_end()).into_owned());
        let mut lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        lines.split_off(lines.len().saturating_sub(TAIL_LINES))
    }
}
