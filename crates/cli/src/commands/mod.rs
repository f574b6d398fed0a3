//! One module for each command.

mod completions;
mod run;

use std::path::Path;

use clap::Subcommand;

use crate::failure::{Failure, Outcome};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Start the stack, run one command in it, and remove it
    Run(run::Args),
    /// Print completions for a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self, cwd: &Path) -> Outcome {
        match self {
            Self::Run(args) => run::run(args, cwd).await.map_err(Failure::beside_a_command),
            Self::Completions(args) => completions::run(&args),
        }
    }
}
