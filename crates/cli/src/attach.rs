//! Runs a command in a sandbox as if it ran here: with our pipes or terminal, and our signals.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Channel, Command, Control, Event, Events, Exit, Process, Signal, TerminalSize, View};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use crate::failure::{Failure, Outcome};
use crate::output;

/// A terminal sends these to a whole process group.
const TO_GROUP: [Signal; 3] = [Signal::INT, Signal::QUIT, Signal::HUP];
const TO_PROCESS: [Signal; 3] = [Signal::TERM, Signal::USR1, Signal::USR2];

/// Returns the command's exit code as a shell would report it.
///
/// The command never gets our terminal itself, only a new one whose bytes we pass on.
pub(crate) async fn attach(view: &View, mut command: Command) -> Outcome {
    let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
    command.piped_stdin = !stdin_is_null();
    command.kill_on_drop = true;
    if on_terminal {
        command.terminal = Some(terminal_size()?);
        command
            .env
            .entry("TERM".to_owned())
            .or_insert_with(|| std::env::var("TERM").unwrap_or("xterm".to_owned()));
    }
    // The handlers are installed first, so that no signal is lost while the command starts.
    let signals = TO_GROUP.into_iter().chain(TO_PROCESS).chain(on_terminal.then_some(Signal::WINCH));
    let signals = signals.map(|which| Ok((which, signal(SignalKind::from_raw(which.as_raw()))?)));
    let signals = signals.collect::<io::Result<Vec<_>>>()?;
    let raw_mode = if on_terminal { Some(RawMode::enter()?) } else { None };

    let Process { stdin, events, control } = view.spawn(command).await?;
    let mut tasks = JoinSet::new();
    for (which, mut arrivals) in signals {
        let control = control.clone();
        tasks.spawn(async move {
            while arrivals.recv().await.is_some() && forward_signal(which, &control).await.is_ok() {}
        });
    }
    if let Some(mut stdin) = stdin {
        // However the copy ends, the command then sees the end of its input.
        tasks.spawn(async move { drop(tokio::io::copy(&mut tokio::io::stdin(), &mut stdin).await) });
    }
    let exit = show_output(events, &control).await?;
    drop(raw_mode);
    if exit == Exit::OutOfMemory {
        output::error(&format!("the command {exit}"));
    }
    Ok(u8::try_from(exit.code()).map_or(ExitCode::FAILURE, ExitCode::from))
}

async fn forward_signal(signal: Signal, control: &Control) -> Result<(), Failure> {
    if signal == Signal::WINCH {
        control.resize(terminal_size()?).await?;
    } else if TO_GROUP.contains(&signal) {
        control.signal_group(signal).await?;
    } else {
        control.signal(signal).await?;
    }
    Ok(())
}

async fn show_output(mut events: Events, control: &Control) -> Result<Exit, Failure> {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    let mut reader_left = false;
    while let Some(Event::Output(channel, bytes)) = events.next().await? {
        let sink: &mut (dyn AsyncWrite + Unpin) =
            if channel == Channel::Stdout { &mut stdout } else { &mut stderr };
        match sink.write_all(&bytes).await.and(sink.flush().await) {
            // The reader is gone, so the command gets SIGPIPE. If it ignores that and writes on, it gets
            // SIGTERM, because the write error cannot be passed to it.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                control.signal_group(if reader_left { Signal::TERM } else { Signal::PIPE }).await?;
                reader_left = true;
            }
            written => written?,
        }
    }
    Ok(events.exit().await?)
}

/// Whether standard input is `/dev/null`. The command then gets its own, and no thread has to copy the input.
fn stdin_is_null() -> bool {
    let (stdin, null) = (rustix::fs::fstat(io::stdin()), rustix::fs::stat("/dev/null"));
    stdin.is_ok_and(|stdin| null.is_ok_and(|null| (stdin.st_dev, stdin.st_ino) == (null.st_dev, null.st_ino)))
}

fn terminal_size() -> io::Result<TerminalSize> {
    let size = tcgetwinsize(io::stdout())?;
    Ok(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// While this lives, every key goes to the command's terminal, Ctrl-C included.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal is gone.
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).log_ignored();
    }
}
