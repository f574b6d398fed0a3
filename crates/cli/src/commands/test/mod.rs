//! `sandtest test`.

mod args;
mod reports;
mod warm;
mod watch;

use std::path::Path;
use std::process::ExitCode;

use sandtest_runner::{Error, Event, Result, Run, Stacks, Supply, Warm};
use sandtest_spec::escape_controls;
use sandtest_stack::Stack;
use sandtest_store::{Progress, Store};
use serde_json::json;

pub(crate) use self::args::Args;
use crate::advice::advice;
use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;
use crate::output;

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    if args.list {
        list(&args, cwd)
    } else if args.watch {
        watch::run(&args, cwd).await
    } else if let Some(idle_timeout) = args.keep_warm {
        warm::serve(idle_timeout, cwd).await
    } else if args.warm {
        warm::run(&args, cwd).await
    } else {
        Ok(run_here(&args, cwd, None, std::future::pending()).await?.into())
    }
}

/// Makes the run in this process, and returns its exit code. `stop` interrupts it, as a signal does.
async fn run_here(
    args: &Args,
    cwd: &Path,
    warm: Option<&Warm>,
    stop: impl Future<Output = ()>,
) -> Result<u8, Failure> {
    let mut reports = reports::open(args, cwd)?;
    let mut run = Run::new(&mut reports);
    let mut stacks = None;
    let result = tokio::select! {
        result = until_interrupted(test(args, cwd, warm, &mut run, &mut stacks)) => result,
        () = stop => Err(Error::Interrupted),
    };
    let closed = close_stacks(stacks, result.is_ok(), &mut run).await;
    Ok(run.finish(result.and(closed), advice)?.verdict.exit_code())
}

fn list(args: &Args, cwd: &Path) -> Outcome {
    for (test, skip) in args.suite(&args.plan(cwd)?, cwd)?.tests() {
        if args.json {
            let mut listed = json!(test);
            listed["skip"] = skip.into();
            output::json(&listed)?;
        } else {
            let suffix = skip.map(|reason| format!(" (skipped: {reason})"));
            let suffix = suffix.as_deref().unwrap_or(if test.suite.is_some() { " (suite)" } else { "" });
            output::line(escape_controls(&format!("{test}{suffix}")))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs the tests. The stacks are put in `stacks`, so that the caller can close them after an interruption
/// too.
async fn test(
    args: &Args,
    cwd: &Path,
    warm: Option<&Warm>,
    run: &mut Run<'_>,
    stacks: &mut Option<Stacks>,
) -> Result<()> {
    let (plan, running) = (args.plan(cwd)?, args.running_stack(cwd)?);
    let (suite, options) = (args.suite(&plan, cwd)?, args.options(running.as_ref()));
    if !run.select(&suite, &options)? {
        return Ok(());
    }
    let store = open_store()?;
    let supply = if args.keep { Supply::Kept } else { Supply::Throwaway };
    let mut new = Stacks::new(supply, plan, &store, &Progress::stderr());
    if let Some(warm) = warm {
        new = new.keeping_warm(warm);
    }
    if let Some(name) = &running {
        new = new.replicating(&Stack::attach(name, &store).await?).await?;
    }
    let stacks = stacks.insert(new);
    run.execute(stacks, &suite, &options).await
}

async fn close_stacks(stacks: Option<Stacks>, completed: bool, run: &mut Run<'_>) -> Result<()> {
    let Some(stacks) = stacks else { return Ok(()) };
    if let Some(name) = stacks.close(completed).await? {
        run.emit(&Event::Kept { name: name.to_string() })?;
    }
    Ok(())
}

/// A signal becomes an error of the run, so that its reports are still completed.
async fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    interruptible(async { Ok::<_, Failure>(work.await) }).await.unwrap_or(Err(Error::Interrupted))
}

fn open_store() -> Result<Store> {
    Ok(Store::open().map_err(sandtest_stack::Error::from)?)
}
