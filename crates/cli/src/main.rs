//! The `sandtest` command: it parses, calls the other crates, and prints.

mod advice;
mod attach;
mod commands;
mod failure;
mod helper;
mod interrupt;
mod logging;
mod named;
mod options;
mod output;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;
use crate::failure::{Failure, Outcome};

/// Run API tests in a throwaway sandbox with its own network and databases.
#[derive(Parser)]
#[command(name = "sandtest", version)]
struct Cli {
    /// Act as if started in this folder
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

fn command_line() -> clap::Command {
    Cli::command().arg(logging::flag()).mut_subcommands(logging::add_flag)
}

fn main() -> ExitCode {
    let outcome = match std::env::args_os().next().unwrap_or_default().to_str() {
        Some(sandtest_agent::PROGRAM_NAME) => {
            sandtest_agent::run().map(|()| ExitCode::SUCCESS).map_err(Failure::broken)
        }
        Some(sandtest_sandbox::microvm::INIT) => {
            sandtest_sandbox::microvm::init().map(|()| ExitCode::SUCCESS).map_err(Failure::broken)
        }
        Some(sandtest_virtiofs::PROGRAM_NAME) => {
            sandtest_virtiofs::run().map(|()| ExitCode::SUCCESS).map_err(Failure::broken)
        }
        Some(sandtest_relay::PROGRAM_NAME) => {
            sandtest_relay::run().map(|()| ExitCode::SUCCESS).map_err(Failure::broken)
        }
        Some(sandtest_agent::POD_PROGRAM) => sandtest_agent::run_in_pod().map_err(Failure::broken),
        Some(sandtest_sandbox::snapshot::SERVER_PROGRAM) => logging::start(0).and_then(|()| {
            sandtest_agent::run_snapshot_server().map(|()| ExitCode::SUCCESS).map_err(Failure::broken)
        }),
        Some(sandtest_stack::KEEPER_NAME) => run_keeper(),
        Some(sandtest_wire::launcher::HELPER_PROGRAM) => helper::run(),
        _ => run(),
    };
    outcome.unwrap_or_else(Failure::report)
}

fn run_keeper() -> Outcome {
    logging::start(0)?;
    block_on(async { Ok(sandtest_stack::keep().await.map(|()| ExitCode::SUCCESS)?) })
}

fn run() -> Outcome {
    let matches = command_line().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logging::start(logging::verbosity(&matches))?;
    sandtest_sandbox::switch_warnings().for_each(output::warning);
    if helper::caller().is_some() {
        // The launcher has applied `-C`, since the container may not see where that started from.
        helper::adopt_terminal()?;
    } else if let Some(directory) = &cli.directory {
        std::env::set_current_dir(directory)
            .map_err(|error| Failure::usage(format!("cannot enter {}: {error}", directory.display())))?;
    }
    let cwd = std::env::current_dir()
        .map_err(|error| Failure::usage(format!("cannot find the working directory: {error}")))?;
    block_on(cli.command.run(&cwd))
}

fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.block_on(sandtest_sandbox::cluster::await_deletions());
    // A normal shutdown would wait for ever for a thread that is blocked on standard input.
    runtime.shutdown_background();
    outcome
}
