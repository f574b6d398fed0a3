//! The host's end of a snapshot's server, and of the helpers that it forks into sandboxes.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use sandtest_wire::agent::snapshot::{Command, Reply, SERVER_PROGRAM};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{Error, Result};
use crate::Sandbox;

/// Long enough to save or restore many gigabytes on a busy machine.
const REPLY_TIMEOUT: Duration = Duration::from_secs(120);

/// Dropping it kills the process, which frees the snapshot's memory.
pub(super) struct Server {
    requests: OwnedFd,
    _process: tokio::process::Child,
}

impl Server {
    pub fn start(binary: &Path) -> io::Result<Self> {
        let (requests, theirs) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let log = sandtest_logging::inherited_setting();
        let mut process = tokio::process::Command::new(binary)
            .arg0(SERVER_PROGRAM)
            .env_clear()
            .envs(log)
            .current_dir("/")
            // Ctrl-C is for the host's side alone.
            .process_group(0)
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(if log.is_some() { Stdio::piped() } else { Stdio::null() })
            .kill_on_drop(true)
            .spawn()?;
        // The process may outlive the stream that is our standard error now, and must not keep it open.
        if let Some(mut log) = process.stderr.take() {
            tokio::spawn(async move { tokio::io::copy(&mut log, &mut tokio::io::stderr()).await });
        }
        Ok(Self { requests, _process: process })
    }

    /// Has the server fork a helper into `sandbox`.
    pub fn helper(&self, sandbox: &Sandbox) -> io::Result<Helper> {
        let agent = sandbox.agent_process().ok_or(io::ErrorKind::Unsupported)?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let descriptors = [agent, theirs.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(
            &self.requests,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        )?;
        ours.set_nonblocking(true)?;
        Ok(Helper(BufReader::new(UnixStream::from_std(ours)?)))
    }
}

/// Dropping it before a thaw kills the processes that it keeps frozen.
pub(super) struct Helper(BufReader<UnixStream>);

impl Helper {
    /// Returns only a reply that tells of success.
    pub async fn command(&mut self, command: &Command) -> Result<Reply> {
        let exchange = async {
            self.0.get_mut().write_all((serde_json::to_string(command)? + "\n").as_bytes()).await?;
            let mut line = String::new();
            self.0.read_line(&mut line).await?;
            io::Result::Ok(serde_json::from_str(&line)?)
        };
        match tokio::time::timeout(REPLY_TIMEOUT, exchange).await {
            Ok(Ok(Reply::Busy(cause))) => Err(Error::Busy(cause)),
            Ok(Ok(Reply::Refused(cause))) => Err(Error::Refused(cause)),
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(_)) => Err(Error::Broken("the process that holds the snapshot has ended".into())),
            Err(_) => Err(Error::Broken("the process that holds the snapshot does not respond".into())),
        }
    }
}
