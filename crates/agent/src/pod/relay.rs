//! Joins the standard streams, which lead to the host, to the agent's socket.

use std::fs::File;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::{stdin, stdout};

use sandtest_logging::LogIgnored;

use super::SOCKET;

/// A host that loses its network closes nothing, so silence is the only sign. A live host sends a heartbeat
/// every few seconds.
const IDLE_TIMEOUT: Timespec = Timespec { tv_sec: 120, tv_nsec: 0 };
const LISTEN_TIMEOUT: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 64 << 10;

pub(super) fn run() -> io::Result<()> {
    let agent = connect()?;
    let (from_agent, output) = (agent.try_clone()?, File::from(stdout().try_clone_to_owned()?));
    std::thread::spawn(move || {
        // Whichever side failed, the stream is over. The shutdown makes the agent exit.
        forward(from_agent.as_fd(), None, output).log_ignored();
        from_agent.shutdown(Shutdown::Both)
    });
    forward(stdin(), Some(&IDLE_TIMEOUT), agent)
}

/// Not `io::copy`, whose `splice` keeps a pipe locked against its reader while it waits for more.
fn forward(from: BorrowedFd<'_>, timeout: Option<&Timespec>, mut to: impl Write) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    while rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&from, PollFlags::IN)], timeout))? > 0 {
        match rustix::io::read(from, &mut chunk[..])? {
            0 => break,
            length => to.write_all(&chunk[..length])?,
        }
    }
    Ok(())
}

/// Retries, because the container counts as running a moment before the agent listens.
fn connect() -> io::Result<UnixStream> {
    let deadline = Instant::now() + LISTEN_TIMEOUT;
    loop {
        match UnixStream::connect(SOCKET) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            connected => return connected,
        }
    }
}
