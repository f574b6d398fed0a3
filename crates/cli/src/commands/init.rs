use std::io;
use std::path::Path;
use std::process::ExitCode;

use sandtest_init::{Error, Guess, Init, Summary};
use sandtest_logging::LogIgnored;
use sandtest_spec::escape_controls;
use sandtest_store::{Progress, Store};

use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;
use crate::output::{self, GOOD};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only guess: do not start the app to try and mend the configuration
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
        init.summary().guesses.iter().try_for_each(|guess| show_guess("", guess))?;
    }
    let on_fix = |fix: &Guess| {
        if !args.json {
            show_guess("trying ", fix).log_ignored();
        }
    };
    let tried = if args.no_start {
        init.skip_start().map_err(Failure::from)
    } else {
        interruptible(init.try_app(&store, &Progress::stderr(), on_fix)).await
    };
    // What was written stays after a failure, so it is reported then too.
    if tried.is_err() || !init.summary().written.is_empty() {
        if args.json { output::json(init.summary()) } else { show(init.summary()) }?;
    }
    tried?;
    init.finish()?;
    if !args.json {
        output::line("next: sandtest test")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn show_guess(prefix: &str, Guess { topic, value, reason }: &Guess) -> io::Result<()> {
    output::line(escape_controls(&format!("{prefix}{topic:<11} {value}  ({reason})")))
}

fn show(Summary { written, kept, doubts, responded, database_reached, .. }: &Summary) -> io::Result<()> {
    doubts.iter().for_each(|doubt| output::warning(escape_controls(doubt)));
    output::line("")?;
    if let Some(request) = responded {
        let database = match database_reached {
            Some(true) => ", and it reached the stack's database",
            Some(false) => ", but it has not reached the stack's database",
            None => "",
        };
        output::line(format_args!("the app responded to {request}{database}"))?;
    }
    kept.iter().try_for_each(|file| output::line(format_args!("kept {}", escape_controls(file))))?;
    written.iter().try_for_each(|file| output::line(format_args!("{GOOD}wrote{GOOD:#} {file}")))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Stack(error) => error.into(),
            Error::NothingToWrite(_) | Error::NoApp(_) => Self::usage(escape_controls(&error.to_string())),
            Error::Write { .. } | Error::AppFailed(_) => Self::broken(error),
        }
    }
}
