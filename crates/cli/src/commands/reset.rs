use std::path::Path;
use std::process::ExitCode;

use sandtest_stack::Reset;

use crate::failure::Outcome;
use crate::named::Named;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// Go to this snapshot and not to the baseline
    snapshot: Option<String>,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let reset = Reset { snapshot: args.snapshot.clone(), ..Reset::default() };
    let done = args
        .named
        .change(cwd, async |stack| Ok((stack.reset(reset).await?, !stack.info().resources.is_empty())));
    let (outcome, has_database) = done.await?;
    if let Some(reason) = outcome.full_restore {
        output::note(format_args!("The database was restored in full: {reason}"));
    }
    if !outcome.restarted.is_empty() {
        output::line(format_args!("restarted {}", outcome.restarted.join(", ")))?;
    }
    output::line(match args.snapshot {
        Some(snapshot) => format!("the database is at snapshot {snapshot}"),
        None if has_database => "the database is at its baseline".to_owned(),
        None => "this stack has no database to reset".to_owned(),
    })?;
    Ok(ExitCode::SUCCESS)
}
