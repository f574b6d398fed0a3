use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use sandtest_runner::{FileAccess, SingleStep};
use sandtest_stack::Record;
use sandtest_store::Store;

use crate::failure::{FAILED, Failure, Outcome};
use crate::interrupt::interruptible;
use crate::named::Named;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The step as a test file has it, such as 'valkey: [GET, key]'
    yaml: String,
    #[command(flatten)]
    named: Named,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let stack = args.named.attach(cwd).await?;
    let config = Record::get(&Store::open()?, &args.named.name(cwd)?)?.plan.config;
    let step = SingleStep::read(&args.yaml, cwd, &stack, &config, &FileAccess::default()).await?;
    let outcome = interruptible(async { Ok::<_, Failure>(step.run(&stack).await?) }).await?;
    write!(anstream::stdout(), "{}", outcome.to_string().trim_start_matches('\n'))?;
    stack.exits().await?.iter().for_each(|exit| output::warning(exit.headline()));
    Ok(if outcome.problems.is_empty() { ExitCode::SUCCESS } else { FAILED.into() })
}
