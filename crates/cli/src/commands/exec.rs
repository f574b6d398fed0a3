use std::path::Path;

use crate::attach::attach;
use crate::failure::Outcome;
use crate::named::Named;

/// Starts bash if the image has it, and else sh.
const SHELL: [&str; 3] = ["sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi"];

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// The command and its arguments; by default, a shell
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    argv: Vec<String>,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let stack = args.named.attach(cwd).await?;
    let argv = if args.argv.is_empty() { SHELL.map(String::from).into() } else { args.argv };
    attach(&stack.view().await?, stack.command_in(cwd, argv)).await
}
