use std::io;
use std::path::Path;
use std::process::ExitCode;

use sandtest_init::{Error, Guess, Init, Summary};
use sandtest_spec::escape_controls;
use sandtest_store::{Progress, Store};

use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;
use crate::output::{self, GOOD};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Do not start the app, even if only the running app has its OpenAPI document
    #[arg(long)]
    no_start: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let store = Store::open()?;
    let mut init = Init::begin(cwd, &store)?;
    if !args.json {
        // The guesses are shown first, because starting the app can take a while.
        init.summary().guesses.iter().try_for_each(show_guess)?;
    }
    if !args.no_start {
        interruptible(init.probe_app(&store, &Progress::stderr())).await?;
    }
    let summary = init.finish()?;
    if args.json { output::json(&summary) } else { show(&summary) }?;
    Ok(ExitCode::SUCCESS)
}

fn show_guess(Guess { topic, value, reason }: &Guess) -> io::Result<()> {
    output::line(escape_controls(&format!("{topic:<11} {value}  ({reason})")))
}

fn show(Summary { written, kept, doubts, .. }: &Summary) -> io::Result<()> {
    doubts.iter().for_each(|doubt| output::warning(escape_controls(doubt)));
    output::line("")?;
    kept.iter().try_for_each(|file| output::line(format_args!("kept {}", escape_controls(file))))?;
    written.iter().try_for_each(|file| output::line(format_args!("{GOOD}wrote{GOOD:#} {file}")))?;
    output::line("next: sandtest test")
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Stack(error) => error.into(),
            Error::NothingToWrite(_) => Self::usage(escape_controls(&error.to_string())),
            Error::Write { .. } => Self::broken(error),
        }
    }
}
