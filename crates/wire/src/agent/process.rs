use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io};

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

/// A process id as the sandbox sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pid(pub u32);

/// The ids that a process sees as its own. On the host it is always the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct User {
    /// The user id.
    pub uid: u32,
    /// The group id.
    pub gid: u32,
}

impl User {
    /// Root of the sandbox, with no power over the host.
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
    /// The customary unprivileged user.
    pub const NOBODY: Self = Self { uid: 65534, gid: 65534 };
}

/// A terminal's size in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
}

/// A `setrlimit` limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceLimit {
    /// The resource's name without `RLIMIT_`, such as `nofile`.
    pub resource: String,
    /// The limit in force.
    pub soft: u64,
    /// How far the process may raise it.
    pub hard: u64,
}

/// A process to start, with every default already filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    /// The program, found on the `PATH` in `env`, and its arguments.
    pub argv: Vec<String>,
    /// What the program sees as its own name.
    pub arg0: Option<String>,
    /// Its whole environment.
    pub env: Vec<(String, String)>,
    /// Its working directory.
    pub cwd: PathBuf,
    /// Who it runs as.
    pub user: User,
    /// Gives it a user namespace of its own, so that it cannot act through other processes.
    pub apart: bool,
    /// Lets `chown`, `setuid` and the like succeed without effect, as package managers need.
    pub emulate_root: bool,
    /// Whether the host feeds its input. Otherwise that is empty.
    pub piped_stdin: bool,
    /// Whether stderr shares stdout's pipe, which keeps their order.
    pub merge_stderr: bool,
    /// Lets its output wait a few milliseconds, unless its [`Activity`] is asked for.
    #[serde(default)]
    pub batch_output: bool,
    /// Runs it on a new terminal.
    pub terminal: Option<TerminalSize>,
    /// Limits to set.
    pub limits: Vec<ResourceLimit>,
    /// Makes the relaying owner kill the process's group if the stream breaks before the process exits.
    pub kill_on_drop: bool,
    /// The folders in which to note what it and its descendants read. No link may be in their paths.
    pub observe: Vec<PathBuf>,
}

/// What a process and its descendants have read in the folders that were [observed](Spawn::observe).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reads {
    /// These absolute paths, whether they exist or not. Each folder and link on the way is listed too.
    Paths(Vec<(PathBuf, Access)>),
    /// It may have read anything: the machine forbids tracing, or a call could not be followed.
    Unknown,
    /// It may have read anything. It also called `ptrace`, which may have failed only because it was observed.
    TriedToTrace,
}

/// How much a process may have learnt about a path. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    /// Whether it exists, its kind and mode, and where a link leads.
    Kind,
    /// A file's contents.
    Contents,
    /// The names and kinds in a folder.
    Entries,
    /// Everything beneath a folder.
    Tree,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It returned this code.
    Code(i32),
    /// This signal killed it.
    Signal(i32),
    /// The kernel killed it, or the command that it was waiting for, at the sandbox's memory limit.
    OutOfMemory,
}

impl Exit {
    /// Whether it returned 0.
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }

    /// The code that a shell would report: 128 + N for signal N.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
            Self::OutOfMemory => 137,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::OutOfMemory => write!(f, "was killed for going over the sandbox's memory limit"),
        }
    }
}

/// What a process has done up to this moment, whether or not its [`Event`]s have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// Bytes of output on all channels together.
    pub written: u64,
    /// How it ended, if it has.
    pub exit: Option<Exit>,
    /// The current time by the sandbox's clock, which may differ from the host's.
    #[serde(default)]
    pub now: Option<std::time::SystemTime>,
}

/// What a sandbox's processes have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Processor time.
    pub cpu: Duration,
    /// Memory in use, with shared pages divided among their users.
    pub memory_bytes: u64,
    /// Bytes read from storage.
    pub disk_read_bytes: u64,
    /// Bytes written to storage.
    pub disk_write_bytes: u64,
    /// Bytes that crossed the sandbox's network. Each is both sent and received there.
    pub network_bytes: u64,
    /// Running processes, without the agent.
    pub processes: u32,
}

/// Where output was written. A terminal's output counts as stdout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Channel {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Something that a process did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// It wrote these bytes.
    Output(Channel, Bytes),
    /// It ended. All that it wrote came before; children that live on may write more.
    Exited(Exit),
}

/// Frames [`Event`]s as a length, a tag and raw bytes, so that output is never escaped.
#[derive(Debug, Default)]
pub struct EventCodec(LengthDelimitedCodec);

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const EXITED: u8 = 3;

impl Encoder<Event> for EventCodec {
    type Error = io::Error;

    fn encode(&mut self, event: Event, buffer: &mut BytesMut) -> io::Result<()> {
        let (tag, payload) = match event {
            Event::Output(Channel::Stdout, bytes) => (STDOUT, bytes),
            Event::Output(Channel::Stderr, bytes) => (STDERR, bytes),
            Event::Exited(exit) => (EXITED, serde_json::to_vec(&exit)?.into()),
        };
        buffer.put_u32(u32::try_from(payload.len() + 1).map_err(io::Error::other)?);
        buffer.put_u8(tag);
        buffer.put(payload);
        Ok(())
    }
}

impl Decoder for EventCodec {
    type Item = Event;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Event>> {
        let Some(frame) = self.0.decode(buffer)?.map(BytesMut::freeze) else { return Ok(None) };
        Ok(Some(match frame.first() {
            Some(&STDOUT) => Event::Output(Channel::Stdout, frame.slice(1..)),
            Some(&STDERR) => Event::Output(Channel::Stderr, frame.slice(1..)),
            Some(&EXITED) => Event::Exited(serde_json::from_slice(&frame[1..])?),
            _ => return Err(io::Error::new(io::ErrorKind::InvalidData, "unknown kind of process event")),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_survive_arriving_byte_by_byte() {
        let events = [
            Event::Output(Channel::Stdout, Bytes::from_static(b"\xff\0")),
            Event::Output(Channel::Stderr, Bytes::new()),
            Event::Exited(Exit::Signal(9)),
        ];
        let (mut codec, mut encoded) = (EventCodec::default(), BytesMut::new());
        events.iter().for_each(|event| codec.encode(event.clone(), &mut encoded).unwrap());
        let (mut arrived, mut decoded) = (BytesMut::new(), Vec::new());
        for byte in encoded {
            arrived.put_u8(byte);
            decoded.extend(codec.decode(&mut arrived).unwrap());
        }
        assert_eq!(decoded, events);
    }

    #[test]
    fn a_malformed_frame_is_an_error() {
        for frame in [&b"\0\0\0\0"[..], b"\0\0\0\x01\x09", b"\0\0\0\x02\x03{", b"\xff\xff\xff\xff"] {
            assert!(EventCodec::default().decode(&mut frame.into()).is_err(), "{frame:?}");
        }
    }
}
