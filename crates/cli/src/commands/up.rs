use std::path::Path;
use std::process::ExitCode;

use sandtest_stack::{Error, Plan, Record, Stack, Up, UpOutcome};
use sandtest_store::{Progress, Store};
use serde_json::json;

use crate::failure::Outcome;
use crate::interrupt::interruptible;
use crate::named::Named;
use crate::options::StackOptions;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    #[command(flatten)]
    stack: StackOptions,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let (store, name) = (Store::open()?, args.named.name(cwd)?);
    let has_options = args.stack != StackOptions::default();
    let record = Record::get(&store, &name);
    // From outside any project, a name alone is enough to resume a stack.
    if let Ok(Record { plan: started @ Plan { file: Some(_), .. }, .. }) = &record
        && let Ok(here) = Plan::require(cwd)
    {
        started.check_same_project(&name, &here)?;
    }
    let plan = match record {
        Ok(_) if has_options => args.stack.plan(cwd)?,
        Ok(record) => record.plan.reloaded()?,
        Err(Error::NotFound(_)) => args.stack.plan(cwd)?,
        Err(error) => return Err(error.into()),
    };
    let has_services = !plan.config.services.is_empty();
    let UpOutcome { stack, up, warnings } =
        interruptible(Stack::up(&name, plan, &store, &Progress::stderr())).await?;

    let info = stack.info();
    warnings.iter().for_each(output::warning);
    for exit in stack.exits().await? {
        output::warning(format_args!("{exit}\n`sandtest restart` starts it again."));
    }
    if args.json {
        let (services, published) = (&info.services, &info.published);
        output::json(&json!({"name": name, "up": up, "services": services, "published": published}))?;
        return Ok(ExitCode::SUCCESS);
    }
    output::line(match up {
        Up::Created => format!("{name} is up"),
        Up::Resumed => format!("{name} is up again"),
        Up::Restarted => format!("{name} is restarted on the current files"),
        Up::AlreadyRunning => format!("{name} is already running"),
    })?;
    for published in &info.published {
        output::line(published)?;
    }
    if up == Up::Created && has_services {
        output::note("An app's own hot reload may miss your edits. Run `sandtest restart` after one.");
    }
    Ok(ExitCode::SUCCESS)
}
