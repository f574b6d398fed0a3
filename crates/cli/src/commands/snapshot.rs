use std::path::Path;
use std::process::ExitCode;

use sandtest_stack::Name;

use crate::failure::Outcome;
use crate::named::Named;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// What to call it; an earlier one of this name is replaced
    snapshot: Name,
}

pub(crate) async fn run(Args { named, snapshot }: Args, cwd: &Path) -> Outcome {
    named.change(cwd, async |stack| stack.snapshot(snapshot.as_str()).await).await?;
    output::line(format_args!(
        "saved; `sandtest reset {snapshot}` goes back to it, and discards what came after"
    ))?;
    Ok(ExitCode::SUCCESS)
}
