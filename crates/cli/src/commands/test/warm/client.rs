//! Finding or starting the warm process, and having it make the run.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use sandtest_runner::Warm;
use sandtest_spec::escape_controls;
use sandtest_stack::{Name, Plan, WarmFolder};
use sandtest_store::{Progress, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::Request;
use crate::commands::test::{Args, run_here};
use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;

/// A shell changes these from one command to the next, and nothing reads them.
const SHELL_VARIABLES: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

pub(in crate::commands::test) async fn run(args: &Args, cwd: &Path) -> Outcome {
    if Plan::locate(cwd).is_err() {
        // There is nothing to keep, and the reports get the error.
        return Ok(run_here(args, cwd, None, std::future::pending()).await?.into());
    }
    let (folder, progress) = (WarmFolder::new(&Store::open()?, &Name::for_project(cwd)?), Progress::stderr());
    let connecting =
        async { Ok::<_, Failure>((folder.lock(&progress).await?, connect(&folder, &progress).await?)) };
    let (_lock, mut server) = interruptible(connecting).await?;
    let lost =
        |error| Failure::broken(format_args!("the process that keeps the warm stack has ended: {error}"));
    send_request(&mut server, cwd).await.map_err(lost)?;
    let code = match interruptible(async { Ok::<_, Failure>(server.read_u8().await) }).await {
        Ok(code) => code,
        Err(_) => {
            // The reports are still completed.
            server.shutdown().await.map_err(lost)?;
            server.read_u8().await
        }
    };
    Ok(code.map_err(lost)?.into())
}

async fn connect(folder: &WarmFolder, progress: &Progress) -> Result<UnixStream, Failure> {
    if let Some(server) = folder.connect().await? {
        match difference(&server) {
            Ok(None) => return Ok(server),
            Ok(Some(what)) => progress.message(format!("Replacing the warm stack, since {what} has changed")),
            Err(error) => tracing::debug!(%error, "cannot inspect the warm process"),
        }
    }
    folder.stop().await?;
    let output = launch().await?;
    let failed = || Failure::broken(format_args!("cannot start a process to keep the warm stack\n{output}"));
    folder.connect().await?.ok_or_else(failed)
}

/// What the server would do otherwise than this process. Any variable may matter to a tool or a suite.
fn difference(server: &UnixStream) -> io::Result<Option<String>> {
    let process = server.peer_cred()?.pid().ok_or(io::ErrorKind::NotFound)?;
    let program = |path: &str| std::fs::metadata(path).map(|file| (file.dev(), file.ino()));
    if program(&format!("/proc/{process}/exe"))? != program("/proc/self/exe")? {
        return Ok(Some("sandtest".into()));
    }
    let environ = std::fs::read(format!("/proc/{process}/environ"))?;
    let theirs: BTreeMap<OsString, OsString> = environ
        .split(|&byte| byte == 0)
        .filter_map(|entry| Some(entry.split_at(entry.iter().position(|&byte| byte == b'=')?)))
        .map(|(name, value)| (OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        .collect();
    let ours = variables();
    let changed = ours.keys().chain(theirs.keys()).find(|&name| ours.get(name) != theirs.get(name));
    Ok(changed.map(|name| format!("the variable {}", escape_controls(&name.to_string_lossy()))))
}

fn variables() -> BTreeMap<OsString, OsString> {
    let log = sandtest_logging::inherited_setting().map(|(name, value)| (name.into(), value.into()));
    let lasting = std::env::vars_os().filter(|(name, _)| !SHELL_VARIABLES.iter().any(|own| name == own));
    lasting.chain(log).collect()
}

/// Returns what the server printed before it began to listen, or ended.
async fn launch() -> io::Result<String> {
    // A server that inherited a lock or a pipe from a script would hold it long after that script.
    sandtest_agent::withhold_descriptors()?;
    let mut server = tokio::process::Command::new("/proc/self/exe")
        .arg0("sandtest")
        .args(["test", "--keep-warm", &format!("{}s", Warm::IDLE_TIMEOUT.as_secs())])
        .env_clear()
        .envs(variables())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut output = String::new();
    server.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?.read_to_string(&mut output).await?;
    Ok(output)
}

async fn send_request(server: &mut UnixStream, cwd: &Path) -> io::Result<()> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let streams = [stdout.as_fd(), stderr.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&streams));
    rustix::net::sendmsg(&*server, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    let request = Request { arguments: std::env::args_os().collect(), cwd: cwd.into() };
    server.write_all((serde_json::to_string(&request)? + "\n").as_bytes()).await
}
