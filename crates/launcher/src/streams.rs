//! The launcher's standard streams.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use rustix::fs::{FileType, Stat, fstat, stat};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, isatty, tcgetattr, tcgetwinsize, tcsetattr};
use sandtest_logging::LogIgnored;
use sandtest_wire::Stream;
use sandtest_wire::agent::TerminalSize;
use sandtest_wire::launcher::{InputUse, StreamKind};
use tokio::io::AsyncWrite;

/// What the run must find at its standard input, output and error, to behave as it would here.
pub(crate) fn kinds(input: InputUse) -> [StreamKind; 3] {
    let is_same = |one: rustix::io::Result<Stat>, other: rustix::io::Result<Stat>| {
        one.is_ok_and(|one| other.is_ok_and(|other| (one.st_dev, one.st_ino) == (other.st_dev, other.st_ino)))
    };
    let kind = |stream| if isatty(stream) { StreamKind::Terminal } else { StreamKind::Pipe };
    let shares_output = isatty(stdout()) && isatty(stderr()) || is_same(fstat(stdout()), fstat(stderr()));
    let input = match input {
        InputUse::Attach if [stdin(), stdout(), stderr()].into_iter().all(isatty) => StreamKind::Terminal,
        InputUse::Attach | InputUse::Read if !is_same(fstat(stdin()), stat("/dev/null")) => StreamKind::Pipe,
        _ => StreamKind::Null,
    };
    [input, kind(stdout()), if shares_output { StreamKind::Output } else { kind(stderr()) }]
}

pub(crate) fn terminal_size() -> Option<TerminalSize> {
    let size = tcgetwinsize(stdout()).or_else(|_| tcgetwinsize(stderr())).ok()?;
    Some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// The files that output is redirected to, which `--watch` must not take for edits.
pub(crate) fn output_files() -> Vec<PathBuf> {
    let is_file =
        |stream: &BorrowedFd<'_>| fstat(stream).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
    [stdout(), stderr()].into_iter().filter(is_file).filter_map(path_of).collect()
}

#[cfg(target_os = "macos")]
fn path_of(file: BorrowedFd<'_>) -> Option<PathBuf> {
    Some(rustix::fs::getpath(file).ok()?.into_string().ok()?.into())
}

#[cfg(not(target_os = "macos"))]
fn path_of(file: BorrowedFd<'_>) -> Option<PathBuf> {
    let path =
        std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file))).ok()?;
    path.to_str().map(PathBuf::from)
}

/// However the copy ends, the run then sees the end of its input.
pub(crate) async fn send_input(kind: StreamKind, mut stream: Stream) {
    if kind != StreamKind::Null {
        tokio::io::copy(&mut tokio::io::stdin(), &mut stream).await.map(drop).log_ignored();
    }
}

/// Copies one of the run's outputs to ours. If our reader has gone, the run finds its own pipe closed.
pub(crate) async fn show(mut stream: Stream, mut ours: impl AsyncWrite + Unpin) -> io::Result<()> {
    let Err(error) = tokio::io::copy(&mut stream, &mut ours).await else { return Ok(()) };
    stream.reset();
    if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) }
}

/// While this lives, every key goes to the run's terminal, Ctrl-C included.
pub(crate) struct RawMode(Termios);

impl RawMode {
    pub fn enter_for([input, ..]: [StreamKind; 3]) -> io::Result<Option<Self>> {
        if input != StreamKind::Terminal {
            return Ok(None);
        }
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal is gone.
        tcsetattr(stdin(), OptionalActions::Now, &self.0).log_ignored();
    }
}
