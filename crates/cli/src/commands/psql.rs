use std::path::Path;

use crate::attach::attach;
use crate::failure::Outcome;
use crate::named::Named;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// Arguments for psql; put `--` first to pass one that sandtest has too
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGS")]
    arguments: Vec<String>,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let stack = args.named.attach(cwd).await?;
    let (view, mut command) = stack.psql(cwd).await?;
    command.argv.extend(args.arguments);
    attach(&view, command).await
}
