//! The warm process. It makes one run at a time, on the caller's output streams.

use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::FromArgMatches;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use sandtest_logging::LogIgnored;
use sandtest_runner::Warm;
use sandtest_stack::{Name, WarmFolder};
use sandtest_store::Store;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};

use super::Request;
use crate::commands::test::{Args, run_here};
use crate::failure::{Failure, Outcome};

/// Serves until it is told to end, or no run has come for `idle_timeout`.
pub(in crate::commands::test) async fn serve(idle_timeout: Duration, cwd: &Path) -> Outcome {
    let folder = WarmFolder::new(&Store::open()?, &Name::for_project(cwd)?);
    // The caller's Ctrl-C, and the end of its terminal, must not reach this process.
    rustix::process::setsid().map_err(io::Error::from)?;
    let (mut terminate, warm) = (signal(SignalKind::terminate())?, Warm::requested());
    let listener = folder.listen().await?;
    // This closes the launcher's pipe, which tells it to connect.
    let null = File::options().write(true).open("/dev/null")?;
    redirect(&null, &null)?;
    loop {
        tokio::select! {
            biased;
            _ = terminate.recv() => break,
            caller = listener.accept() => {
                serve_one(caller?, &warm, &null).await.log_ignored();
            }
            () = tokio::time::sleep(idle_timeout) => if folder.remove_unless_locked()? {
                break;
            }
        }
    }
    warm.close().await;
    Ok(ExitCode::SUCCESS)
}

async fn serve_one(mut caller: UnixStream, warm: &Warm, null: &File) -> io::Result<()> {
    let process = caller.peer_cred()?.pid().unwrap_or_default();
    let [stdout, stderr] = caller.async_io(Interest::READABLE, || receive_streams(&caller)).await?;
    let (mut reader, mut line) = (BufReader::new(&mut caller), String::new());
    reader.read_line(&mut line).await?;
    let request = serde_json::from_str(&line)?;
    redirect(stdout, stderr)?;
    let hung_up = async { drop(reader.read_u8().await) };
    let code = run(request, process, warm, hung_up).await.unwrap_or_else(Failure::print);
    io::stdout().flush().log_ignored();
    // Whoever reads the caller's output waits until every copy of its streams is closed.
    redirect(null, null)?;
    caller.write_u8(code).await
}

async fn run(
    request: Request,
    caller: i32,
    warm: &Warm,
    stop: impl Future<Output = ()>,
) -> Result<u8, Failure> {
    let matches = crate::command_line().try_get_matches_from(request.arguments).map_err(Failure::usage)?;
    let matches = matches.subcommand_matches("test").ok_or_else(|| Failure::usage("only tests run here"))?;
    let mut args = Args::from_arg_matches(matches).map_err(Failure::usage)?;
    // A shell's `>(command)` names one of the caller's descriptors.
    for report in [&mut args.junit, &mut args.html].into_iter().flatten() {
        if let Ok(number) = report.strip_prefix("/dev/fd").or_else(|_| report.strip_prefix("/proc/self/fd")) {
            *report = Path::new(&format!("/proc/{caller}/fd")).join(number);
        }
    }
    std::env::set_current_dir(&request.cwd)?;
    run_here(&args, request.cwd.as_ref(), Some(warm), stop).await
}

fn receive_streams(caller: &UnixStream) -> io::Result<[OwnedFd; 2]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(caller, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let streams: Vec<_> = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    streams.try_into().map_err(|_| io::ErrorKind::UnexpectedEof.into())
}

fn redirect(stdout: impl AsFd, stderr: impl AsFd) -> io::Result<()> {
    rustix::stdio::dup2_stdout(stdout)?;
    Ok(rustix::stdio::dup2_stderr(stderr)?)
}
