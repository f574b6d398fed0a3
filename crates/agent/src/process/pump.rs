//! Carries a process's input, output and exit over its stream.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::SinkExt;
use rustix::io::Errno;
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::snapshot::ProcessState;
use sandtest_wire::agent::{Activity, Channel, Event, EventCodec, Exit, TerminalSize};
use sandtest_wire::{Reader, Stream, Writer};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncReadExt, Interest};
use tokio::sync::{Notify, SetOnce};
use tokio_util::codec::FramedWrite;

use super::stdio::{self, End, Streams};
use crate::serve::reply;

const CHUNK_BYTES: usize = 64 << 10;
/// No pipe holds more than this, so any further bytes were written after draining began.
const MAX_PIPE_BYTES: usize = 1 << 20;
/// How long batched output may wait.
const BATCH_TIME: Duration = Duration::from_millis(5);
/// A batch of this size is a sign that the pipe would fill during such a wait.
const LARGE_BATCH_BYTES: usize = 16 << 10;

/// What the agent knows of a process that it started.
pub(super) struct Tracked {
    pub(super) pid: rustix::process::Pid,
    pub(super) oom_kills_at_start: u64,
    /// How it was started, if a snapshot can repeat that.
    pub(super) origin: OnceLock<Option<ProcessState>>,
    pub(super) outputs: Vec<Weak<AsyncFd<OwnedFd>>>,
    bytes_read: AtomicU64,
    exit: SetOnce<Exit>,
    /// Ends the batching delay when the host asks about output that is still in a pipe.
    output_requested: Notify,
}

impl Tracked {
    pub(super) fn new(pid: rustix::process::Pid, streams: &Streams, oom_kills_at_start: u64) -> Self {
        let outputs = streams.outputs.iter().map(|(_, end)| Arc::downgrade(end)).collect();
        Self {
            pid,
            oom_kills_at_start,
            origin: OnceLock::new(),
            outputs,
            bytes_read: AtomicU64::new(0),
            exit: SetOnce::new(),
            output_requested: Notify::new(),
        }
    }

    pub(super) fn exit(&self) -> Option<Exit> {
        self.exit.get().copied()
    }

    pub(super) fn ended(&self, exit: Exit) {
        // A second exit belongs to a later process that was given the same id.
        self.exit.set(exit).log_ignored();
    }

    pub(super) fn resize(&self, size: TerminalSize) -> io::Result<()> {
        match self.outputs.iter().find_map(Weak::upgrade) {
            Some(terminal) => stdio::resize(terminal, size),
            None => Ok(()),
        }
    }

    pub(super) fn activity(&self, now: std::time::SystemTime) -> io::Result<Activity> {
        let waiting = self.outputs.iter().filter_map(Weak::upgrade).map(rustix::io::ioctl_fionread);
        let waiting = waiting.sum::<Result<u64, _>>()?;
        if waiting > 0 {
            self.output_requested.notify_one();
        }
        let written = self.bytes_read.load(Ordering::Relaxed) + waiting;
        Ok(Activity { written, exit: self.exit(), now: Some(now) })
    }

    /// What can be read at once; empty at the end.
    fn read(&self, end: &End) -> io::Result<Bytes> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        match rustix::io::read(end, rustix::buffer::spare_capacity(&mut chunk)) {
            // A terminal gives `EIO` once no process has it open.
            Ok(_) | Err(Errno::IO) => {}
            Err(errno) => return Err(errno.into()),
        }
        self.bytes_read.fetch_add(chunk.len() as u64, Ordering::Relaxed);
        Ok(chunk.into())
    }
}

pub(crate) struct Started {
    pub(super) process: Arc<Tracked>,
    pub(super) streams: Streams,
}

impl Started {
    /// Runs until the process has ended and nothing holds its output open.
    pub(crate) async fn serve(self, mut stream: Stream) -> io::Result<()> {
        let Self { process, streams } = self;
        // Even if the host has left, the output must be drained, or the process would get SIGPIPE.
        let host_listens = reply(&mut stream, Ok(super::to_wire(process.pid))).await.is_ok();
        let (reader, writer) = stream.into_split();
        let feeding = streams.input.map(|input| tokio::spawn(feed(reader, input)));
        let host = host_listens.then(|| FramedWrite::new(writer, EventCodec::default()));
        let pace = if streams.is_batched { Pace::Continuous } else { Pace::Immediate };
        let pumped = Pump { process, outputs: streams.outputs, host, pace }.run().await;
        if let Some(task) = feeding {
            task.abort();
        }
        pumped
    }
}

/// Ends with the host's input, or when the process takes no more.
async fn feed(mut host: Reader, input: End) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    while host.read_buf(&mut buffer).await? > 0 {
        let mut rest = buffer.as_slice();
        while !rest.is_empty() {
            let written =
                input.async_io(Interest::WRITABLE, |input| Ok(rustix::io::write(input, rest)?)).await?;
            rest = &rest[written..];
        }
        buffer.clear();
    }
    Ok(())
}

struct Pump {
    process: Arc<Tracked>,
    /// The outputs that are still open.
    outputs: Vec<(Channel, End)>,
    host: Option<FramedWrite<Writer, EventCodec>>,
    pace: Pace,
}

/// When output is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    /// As soon as it is written.
    Immediate,
    /// After [`BATCH_TIME`], because output is batched and the last batch was small.
    Delayed,
    /// Without a delay although output is batched, because the pipe could fill meanwhile.
    Continuous,
}

impl Pump {
    async fn run(mut self) -> io::Result<()> {
        let mut running = true;
        while running || !self.outputs.is_empty() {
            let (channel, chunk) = tokio::select! {
                read = self.read(Channel::Stdout) => (Channel::Stdout, read?),
                read = self.read(Channel::Stderr) => (Channel::Stderr, read?),
                &exit = self.process.exit.wait(), if running => {
                    running = false;
                    self.drain().await?;
                    self.send(Event::Exited(exit)).await;
                    continue;
                }
            };
            if self.pace != Pace::Immediate {
                self.pace = if chunk.len() < LARGE_BATCH_BYTES { Pace::Delayed } else { Pace::Continuous };
            }
            if chunk.is_empty() {
                self.outputs.retain(|(open, _)| *open != channel);
            } else {
                self.send(Event::Output(channel, chunk)).await;
            }
        }
        Ok(())
    }

    async fn read(&self, channel: Channel) -> io::Result<Bytes> {
        let Some((_, end)) = self.outputs.iter().find(|(open, _)| *open == channel) else {
            return std::future::pending().await;
        };
        match self.pace {
            Pace::Immediate => return end.async_io(Interest::READABLE, |_| self.process.read(end)).await,
            Pace::Delayed => {
                drop(tokio::time::timeout(BATCH_TIME, self.process.output_requested.notified()).await)
            }
            Pace::Continuous => {}
        }
        match self.process.read(end) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let watched = crate::sys::watch(end.get_ref().try_clone()?)?;
                watched.async_io(Interest::READABLE, |_| self.process.read(end)).await
            }
            read => read,
        }
    }

    /// Sends what the process wrote before it ended, without waiting for children that write on.
    async fn drain(&mut self) -> io::Result<()> {
        for (channel, end) in self.outputs.clone() {
            let mut drained = 0;
            while drained < MAX_PIPE_BYTES {
                match self.process.read(&end) {
                    Ok(chunk) if chunk.is_empty() => break,
                    Ok(chunk) => {
                        drained += chunk.len();
                        self.send(Event::Output(channel, chunk)).await;
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn send(&mut self, event: Event) {
        if let Some(host) = &mut self.host
            && host.send(event).await.is_err()
        {
            self.host = None;
        }
    }
}
