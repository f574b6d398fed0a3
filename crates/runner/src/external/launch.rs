//! Running a suite's command, and fetching the report that this very run wrote.

use std::io::ErrorKind;
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use sandtest_sandbox::{Capture, Command, Derive, Error, Fault, Files, Output, View};
use sandtest_spec::Decoded;
use sandtest_stack::Stack;
use tokio::time::timeout;

use crate::{BODY_LIMIT, Result};

/// How long a suite may go on after a service has exited. If it ends by itself, its report says which
/// case met the crash.
const AFTER_CRASH: Duration = Duration::from_secs(5);

/// Runs `command` to its end, and ends whatever it leaves behind. The inner error says why it did not start.
pub(super) async fn run(stack: &Stack, command: Command, limit: Duration) -> Result<Result<Output, Fault>> {
    let view = stack.view().await?.derive(&Derive::default()).await.map_err(lost)?;
    let mut running = pin!(view.output(command, Capture::within(limit)));
    let finished = tokio::select! {
        output = &mut running => Some(output),
        exit = stack.next_exit() => {
            exit?;
            timeout(AFTER_CRASH, &mut running).await.ok()
        }
    };
    let closed = async { view.close(Duration::ZERO).await.map_err(lost) };
    let (output, closed) = match finished {
        Some(output) => (output, closed.await),
        None => tokio::join!(running, closed),
    };
    closed.and(refusal(output))
}

/// The place of a report, from before the suite runs until after.
pub(super) struct ReportFile<'a> {
    files: Files,
    path: &'a Path,
    /// By the clock of the file system, which need not be ours.
    cleared_at: Option<SystemTime>,
}

impl<'a> ReportFile<'a> {
    /// Removes an earlier report, which could pass for this run's, and which Hurl would add to.
    /// Inner errors here are the rest of a sentence about the file.
    pub async fn clear(view: &View, path: &'a Path) -> Result<Result<Self, String>> {
        let files = view.files();
        if let Ok(earlier) = refusal(files.read(path, BODY_LIMIT as u64).await)? {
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
        let cleared_at = refusal(clearing.await)?.map_err(|fault| format!("cannot be written: {fault}"));
        Ok(cleared_at.map(|cleared_at| Self { files, path, cleared_at }))
    }

    pub async fn read(self) -> Result<Result<Vec<u8>, String>> {
        let reading = async {
            let modified = self.files.stat(self.path).await?.modified;
            Ok((modified, self.files.read(self.path, BODY_LIMIT as u64).await?))
        };
        Ok(match refusal(reading.await)? {
            Ok((modified, _)) if modified < self.cleared_at => {
                Err("is stale: it was written before the suite started".to_owned())
            }
            Ok((_, bytes)) => Ok(bytes),
            Err(fault) if fault.kind() == ErrorKind::NotFound => Err("was not written".to_owned()),
            Err(fault) => Err(format!("cannot be read: {fault}")),
        })
    }
}

/// Parts what the sandbox's system refused, which fails the suite, from what ends the run.
fn refusal<T>(result: Result<T, Error>) -> Result<Result<T, Fault>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::Refused(fault)) => Ok(Err(fault)),
        Err(error) => Err(lost(error)),
    }
}

fn lost(error: Error) -> crate::Error {
    sandtest_stack::Error::from(error).into()
}
