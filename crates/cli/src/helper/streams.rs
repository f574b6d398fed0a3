//! The pipes and the terminal that stand in for a launcher's standard streams.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetwinsize};
use sandtest_logging::LogIgnored;
use sandtest_wire::Stream;
use sandtest_wire::agent::TerminalSize;
use sandtest_wire::launcher::StreamKind;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinSet;

/// The tasks that copy the streams. They end when this is dropped.
#[derive(Default)]
pub(super) struct Pumps {
    input: JoinSet<()>,
    output: JoinSet<()>,
    /// The terminal's controlling side.
    terminal: Option<OwnedFd>,
}

/// Returns the descriptors for the child.
pub(super) fn connect(
    kinds: [StreamKind; 3],
    size: Option<TerminalSize>,
    [input, output, error]: [Stream; 3],
) -> io::Result<([OwnedFd; 3], Pumps)> {
    let mut pumps = Pumps::default();
    if let Some(size) = size {
        pumps.open_terminal(size, kinds[0] == StreamKind::Terminal)?;
    }
    let (input, output) = (pumps.feed(kinds[0], input)?, pumps.collect(kinds[1], output)?);
    let error =
        if kinds[2] == StreamKind::Output { output.try_clone()? } else { pumps.collect(kinds[2], error)? };
    Ok(([input, output, error], pumps))
}

impl Pumps {
    pub fn resize(&self, TerminalSize { rows, columns }: TerminalSize) -> io::Result<()> {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(self.terminal.iter().try_for_each(|terminal| tcsetwinsize(terminal, size))?)
    }

    /// Waits until all that the child wrote has been sent.
    pub async fn drain(&mut self) {
        while self.output.join_next().await.is_some() {}
    }

    fn open_terminal(&mut self, size: TerminalSize, launcher_is_raw: bool) -> io::Result<()> {
        let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&terminal)?;
        if !launcher_is_raw {
            // The launcher's own terminal translates the ends of lines.
            let mut modes = tcgetattr(&terminal)?;
            modes.output_modes.remove(OutputModes::OPOST);
            tcsetattr(&terminal, OptionalActions::Now, &modes)?;
        }
        self.terminal = Some(terminal);
        self.resize(size)
    }

    fn feed(&mut self, kind: StreamKind, mut stream: Stream) -> io::Result<OwnedFd> {
        let (theirs, ours) = match kind {
            StreamKind::Null | StreamKind::Output => return Ok(File::open("/dev/null")?.into()),
            StreamKind::Pipe => io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?,
            StreamKind::Terminal => self.terminal_ends()?,
        };
        let mut ours = Sender::from_owned_fd_unchecked(nonblocking(ours)?)?;
        self.input
            .spawn(async move { tokio::io::copy(&mut stream, &mut ours).await.map(drop).log_ignored() });
        Ok(theirs)
    }

    /// If the launcher's reader has gone, the copy fails and closes the pipe, which the child then notices.
    fn collect(&mut self, kind: StreamKind, mut stream: Stream) -> io::Result<OwnedFd> {
        let (theirs, ours) = match kind {
            StreamKind::Terminal => self.terminal_ends()?,
            _ => io::pipe().map(|(reader, writer)| (writer.into(), reader.into()))?,
        };
        let mut ours = Receiver::from_owned_fd_unchecked(nonblocking(ours)?)?;
        // A terminal ends with an error.
        self.output
            .spawn(async move { tokio::io::copy(&mut ours, &mut stream).await.map(drop).log_ignored() });
        Ok(theirs)
    }

    /// The child's end and ours.
    fn terminal_ends(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let terminal = self.terminal.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        Ok((ioctl_tiocgptpeer(terminal, flags)?, terminal.try_clone()?))
    }
}

fn nonblocking(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    Ok(descriptor)
}
