use std::path::Path;

use sandtest_runner::control::Control;
use sandtest_runner::{Stacks, Supply};
use sandtest_spec::escape_controls;
use sandtest_stack::Stack;
use sandtest_store::{Progress, Store};

use crate::attach::attach;
use crate::failure::Outcome;
use crate::interrupt::interruptible;
use crate::options::StackOptions;
use crate::output;

/// How many refused calls are shown. A command that retries in a loop should not bury its own output.
const MAX_CALLS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    stack: StackOptions,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    argv: Vec<String>,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let mut plan = args.stack.plan(cwd)?;
    plan.options.skip_baseline = true;
    let (store, mut later_plan) = (Store::open()?, plan.clone());
    let stack = interruptible(Stack::start(plan, &store, &Progress::stderr())).await?;
    later_plan.options.no_cache = false;
    let stacks = Stacks::new(Supply::Throwaway, later_plan, &store, &Progress::silent());
    let outcome = run_in(&stack, &stacks, cwd, args.argv).await;
    stack.close().await;
    outcome
}

async fn run_in(stack: &Stack, stacks: &Stacks, cwd: &Path, argv: Vec<String>) -> Outcome {
    stack.info().warnings.iter().for_each(output::warning);
    for published in &stack.info().published {
        output::note(published);
    }
    let before = stack.cursors().await?;
    let control = Control::for_command(stack, stacks).await?;
    let code = attach(&stack.view().await?, stack.command_in(cwd, argv).envs(control.variables())).await?;
    control.close().await;
    // Refused calls are explained, because the command saw them only as reset connections.
    let calls = stack.calls(before.calls, None).await?.entries;
    for call in calls.iter().filter(|call| call.problem().is_some()).take(MAX_CALLS_SHOWN) {
        output::warning(escape_controls(&call.to_string()));
    }
    stack.exits().await?.iter().for_each(output::warning);
    Ok(code)
}
