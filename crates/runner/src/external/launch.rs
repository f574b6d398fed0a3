//! Runs a suite's command, and fetches the report that it wrote.

use std::io::ErrorKind;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use sandtest_sandbox::{Capture, Command, Derive, Error, Fault, Files, Output, View};
use sandtest_spec::Decoded;
use sandtest_stack::Stack;
use tokio::time::timeout;

use crate::{BODY_LIMIT, Result};

/// How long a suite may go on after a service has exited. If the suite ends by itself in that time, its
/// report shows which case hit the crash.
const GRACE_AFTER_CRASH: Duration = Duration::from_secs(5);

/// Runs `command` to its end, and kills any processes that it leaves. The inner error says why it did not
/// start.
pub(super) async fn run(stack: &Stack, command: Command, limit: Duration) -> Result<Result<Output, Fault>> {
    let view = stack.view().await?.derive(&Derive::default()).await.map_err(run_error)?;
    let mut running = pin!(view.output(command, Capture::within(limit)));
    let finished = tokio::select! {
        output = &mut running => Some(output),
        exit = stack.next_exit() => {
            exit?;
            timeout(GRACE_AFTER_CRASH, &mut running).await.ok()
        }
    };
    let closed = async { view.close(Duration::ZERO).await.map_err(run_error) };
    let (output, closed) = match finished {
        Some(output) => (output, closed.await),
        None => tokio::join!(running, closed),
    };
    closed?;
    split_refusal(output)
}

/// The path to which a suite will write its report.
pub(super) struct ReportFile<'a> {
    files: Files,
    path: &'a Path,
    /// When the path was cleared, by the clock of the sandbox's file system, which may differ from the
    /// host's.
    cleared_at: Option<SystemTime>,
}

impl<'a> ReportFile<'a> {
    /// Removes an earlier report, which could be mistaken for this run's, and to which Hurl would append. The
    /// inner error completes a sentence that starts with the file's name.
    pub async fn clear(view: &View, path: &'a Path) -> Result<Result<Self, String>> {
        let files = view.files();
        if let Ok(earlier) = split_refusal(files.read(path, BODY_LIMIT as u64).await)? {
            let text = Decoded::new(&earlier).text;
            if !text.trim().is_empty() && !text.contains("<testsuite") {
                return Ok(Err("is there already and is no JUnit report, so it was left alone".to_owned()));
            }
        }
        let clearing = async {
            files.create_dir_all(path.parent().unwrap_or(path)).await?;
            files.write(path, b"").await?;
            let cleared_at = files.stat(path).await?.modified;
            files.remove(path).await.map(|()| cleared_at)
        };
        let cleared_at =
            split_refusal(clearing.await)?.map_err(|fault| format!("cannot be written: {fault}"));
        Ok(cleared_at.map(|cleared_at| Self { files, path, cleared_at }))
    }

    pub async fn read(self) -> Result<Result<Vec<u8>, String>> {
        let reading = async {
            let modified = self.files.stat(self.path).await?.modified;
            Ok((modified, self.files.read(self.path, BODY_LIMIT as u64).await?))
        };
        Ok(match split_refusal(reading.await)? {
            Ok((modified, _)) if modified < self.cleared_at => {
                Err("is stale: it was written before the suite started".to_owned())
            }
            Ok((_, bytes)) => Ok(bytes),
            Err(fault) if fault.kind() == ErrorKind::NotFound => Err("was not written".to_owned()),
            Err(fault) => Err(format!("cannot be read: {fault}")),
        })
    }
}

/// Separates a refusal inside the sandbox (the inner error, which fails the suite) from any other sandbox
/// error (the outer one, which stops the run).
fn split_refusal<T>(result: Result<T, Error>) -> Result<Result<T, Fault>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::Refused(fault)) => Ok(Err(fault)),
        Err(error) => Err(run_error(error)),
    }
}

fn run_error(error: Error) -> crate::Error {
    sandtest_stack::Error::from(error).into()
}
