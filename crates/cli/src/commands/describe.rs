use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use sandtest_runner::describe::Description;
use sandtest_stack::{Error, Plan, Record, Stack};
use sandtest_store::{Progress, Store};

use crate::failure::Outcome;
use crate::interrupt::interruptible;
use crate::named::Named;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// Leave nothing out, however long it gets
    #[arg(long)]
    all: bool,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let (store, name) = (Store::open()?, args.named.name(cwd)?);
    let (stack, plan) = match Stack::attach(&name, &store).await {
        Ok(stack) => (stack, Record::get(&store, &name)?.plan.reloaded()?),
        Err(Error::NotFound(_) | Error::NotRunning(_)) if !args.named.is_given() => {
            let plan = Plan::require(cwd)?;
            (interruptible(Stack::start(plan.clone(), &store, &Progress::stderr())).await?, plan)
        }
        Err(error) => return Err(error.into()),
    };
    let described = interruptible(Description::of(&stack, &plan, &|path| File::open(path))).await;
    if stack.info().name.is_none() {
        stack.close().await;
    }
    let description = if args.all { described? } else { described?.shortened() };
    if args.json {
        output::json(&description)?;
    } else {
        output::line(description.to_string().trim_end())?;
    }
    Ok(ExitCode::SUCCESS)
}
