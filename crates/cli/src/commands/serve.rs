//! `sandtest serve`, which the plug-ins run.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{PidfdFlags, getppid, pidfd_open};
use sandtest_runner::control::{Control, VERSION};
use sandtest_runner::{Stacks, Supply};
use sandtest_stack::Plan;
use sandtest_store::{Progress, Store};
use serde_json::json;

use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;
use crate::output;

pub(crate) async fn run(cwd: &Path) -> Outcome {
    let control = match start(cwd).await {
        Ok(control) => control,
        Err(failure) => return Err(failure.printed_as_json()),
    };
    output::json(&json!({ "url": control.url(), "token": control.token(), "version": VERSION }))?;
    let ended = interruptible(async {
        let (mut input, mut sink) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            read = tokio::io::copy(&mut input, &mut sink) => Ok::<_, Failure>(read),
            // A child that the runner has forked may keep standard input open.
            Ok(Ok(())) = tokio::task::spawn_blocking(await_parent_exit) => Ok(Ok(0)),
        }
    });
    let ended = ended.await;
    control.close().await;
    // A plug-in ends it with a signal, and its user need not read of that.
    ended.map_err(Failure::without_message)??;
    Ok(ExitCode::SUCCESS)
}

async fn start(cwd: &Path) -> Result<Control, Failure> {
    let stacks = Stacks::new(Supply::Throwaway, Plan::require(cwd)?, &Store::open()?, &Progress::silent());
    Ok(Control::on_host(&stacks).await?)
}

/// It blocks.
fn await_parent_exit() -> io::Result<()> {
    let parent = pidfd_open(getppid().ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
    retry_on_intr(|| poll(&mut [PollFd::new(&parent, PollFlags::IN)], None))?;
    Ok(())
}
