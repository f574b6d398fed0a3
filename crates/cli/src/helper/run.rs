//! One run of sandtest for a launcher.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, PidfdFlags, Signal, geteuid, pidfd_open, pidfd_send_signal};
use sandtest_logging::LogIgnored;
use sandtest_store::{Key, replace_file};
use sandtest_wire::host::HELPER_VARIABLE;
use sandtest_wire::launcher::{Bundle, HELPER_TEMP, Invocation, Notice, STORE_VOLUME};
use sandtest_wire::{Stream, receive, send};
use tokio::process::Command;

use super::CALLER_VARIABLE;
use super::loopback::Loopback;
use super::streams::{Pumps, connect};

/// Sends the exit code on `control`, or the reason why nothing ran. Dropping it kills the run.
pub(super) async fn run(
    invocation: Invocation,
    mut control: Stream,
    standard: [Stream; 3],
    loopback: &Loopback,
) -> io::Result<()> {
    let texts = invocation.env.iter().map(|(_, value)| value).chain(&invocation.arguments);
    loopback.forward_named(texts.filter_map(|text| text.to_str()).collect::<Vec<_>>().into_iter()).await;
    let code = supervise(&invocation, &mut control, standard, loopback).await;
    send(&mut control, &code.map_err(|error| error.to_string())).await
}

async fn supervise(
    invocation: &Invocation,
    control: &mut Stream,
    standard: [Stream; 3],
    loopback: &Loopback,
) -> io::Result<i32> {
    let ([input, output, error], mut pumps) = connect(invocation.streams, invocation.terminal, standard)?;
    // The command is dropped at once, because it holds the child's ends of the streams open.
    let mut child = command(invocation, loopback)?.stdin(input).stdout(output).stderr(error).spawn()?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let forward = async {
        loop {
            match receive(control).await.and_then(|notice| signal_for(notice, &pumps)) {
                Ok(signal) => pidfd_send_signal(&process, signal).log_ignored(),
                Err(error) => return error,
            }
        }
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        error = forward => return Err(error),
    };
    pumps.drain().await;
    Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
}

fn command(invocation: &Invocation, loopback: &Loopback) -> io::Result<Command> {
    let Invocation { arguments, cwd, env, certificates, caller, .. } = invocation;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).envs(env.iter().cloned()).kill_on_drop(true);
    // A command that needs no project is not shown its working directory.
    command.current_dir(if cwd.is_dir() { cwd } else { Path::new("/") });
    for Bundle { variables, text } in certificates {
        let file = keep(text)?;
        command.envs(variables.iter().map(|name| (name, &file)));
    }
    command
        .env("SANDTEST_HOME", Path::new(STORE_VOLUME).join(format!("sandtest-{}", geteuid().as_raw())))
        .env("TMPDIR", HELPER_TEMP)
        .env(HELPER_VARIABLE, loopback.address.to_string())
        .env(CALLER_VARIABLE, serde_json::to_string(caller)?);
    Ok(command)
}

/// A file with this text that lasts as long as the container, since a keeper may read it later.
fn keep(text: &str) -> io::Result<PathBuf> {
    let file =
        Path::new(HELPER_TEMP).join(format!("{}.pem", Key::builder("certificates").add(text).finish()));
    if !file.exists() {
        replace_file(&file, text)?;
    }
    Ok(file)
}

fn signal_for(notice: Notice, pumps: &Pumps) -> io::Result<Signal> {
    Ok(match notice {
        Notice::Interrupt => Signal::INT,
        Notice::Terminate => Signal::TERM,
        Notice::HangUp => Signal::HUP,
        Notice::Quit => Signal::QUIT,
        Notice::User1 => Signal::USR1,
        Notice::User2 => Signal::USR2,
        Notice::Resize(size) => pumps.resize(size).map(|()| Signal::WINCH)?,
    })
}
