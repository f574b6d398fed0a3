//! The pipes or the terminal between the agent and a process.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use rustix::pipe::PipeFlags;
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;
use sandtest_wire::agent::{Channel, Spawn, TerminalSize};
use tokio::io::unix::AsyncFd;

pub(super) type End = Arc<AsyncFd<OwnedFd>>;

/// The agent's ends.
pub(super) struct Streams {
    pub(super) input: Option<End>,
    pub(super) outputs: Vec<(Channel, End)>,
    /// Whether the outputs are only [held](crate::sys::hold), to be read now and then.
    pub(super) is_batched: bool,
}

/// Returns our ends, and the process's standard input, output and error.
pub(super) fn open(spawn: &Spawn, dev: &Path) -> io::Result<(Streams, [OwnedFd; 3])> {
    if let Some(size) = spawn.terminal {
        return terminal(size, dev);
    }
    let pipe = || rustix::pipe::pipe_with(PipeFlags::CLOEXEC);
    let (stdin, input) = if spawn.piped_stdin {
        let (theirs, ours) = pipe()?;
        (theirs, Some(watch(ours)?))
    } else {
        (File::open(dev.join("null"))?.into(), None)
    };
    let mut outputs = Vec::new();
    let mut output = |channel| {
        let (ours, theirs) = output_pipe(spawn.batch_output)?;
        outputs.push((channel, ours));
        io::Result::Ok(theirs)
    };
    let stdout = output(Channel::Stdout)?;
    let stderr = if spawn.merge_stderr { stdout.try_clone()? } else { output(Channel::Stderr)? };
    Ok((Streams { input, outputs, is_batched: spawn.batch_output }, [stdin, stdout, stderr]))
}

fn terminal(size: TerminalSize, dev: &Path) -> io::Result<(Streams, [OwnedFd; 3])> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let ours = rustix::fs::open(dev.join("pts/ptmx"), flags, Mode::empty())?;
    rustix::pty::unlockpt(&ours)?;
    resize(&ours, size)?;
    let theirs = rustix::pty::ioctl_tiocgptpeer(
        &ours,
        OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC,
    )?;
    let ours = watch(ours)?;
    let streams =
        Streams { input: Some(Arc::clone(&ours)), outputs: vec![(Channel::Stdout, ours)], is_batched: false };
    Ok((streams, [theirs.try_clone()?, theirs.try_clone()?, theirs]))
}

pub(super) fn resize(terminal: impl AsFd, size: TerminalSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(rustix::termios::tcsetwinsize(terminal, size)?)
}

/// A pipe for a process's output: our end, and the process's.
pub(super) fn output_pipe(is_batched: bool) -> io::Result<(End, OwnedFd)> {
    let (ours, theirs) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    Ok((if is_batched { hold(ours)? } else { watch(ours)? }, theirs))
}

fn watch(end: OwnedFd) -> io::Result<End> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Ok(Arc::new(crate::sys::watch(end)?))
}

fn hold(end: OwnedFd) -> io::Result<End> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Ok(Arc::new(crate::sys::hold(end)?))
}
