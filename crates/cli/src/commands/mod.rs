//! One module for each command.

mod check;
mod completions;
mod cp;
mod describe;
mod doctor;
mod down;
mod exec;
mod exec_server;
mod import;
mod init;
mod logs;
mod ls;
mod man;
mod mcp;
mod prune;
mod psql;
mod request;
mod reset;
mod restart;
mod run;
mod schema;
mod serve;
mod skill;
mod snapshot;
mod step;
mod stop;
mod test;
mod up;

use std::path::Path;

use clap::Subcommand;

use crate::failure::{Failure, Outcome};
use crate::named::Named;

// Deferred, so that clap builds only the options of the command that is run.
#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Write sandtest.toml and first tests from what the project shows
    Init(init::Args),
    /// Write tests from a Postman collection, a .http file or a HAR file
    Import(import::Args),
    /// Start the stack, run the tests, and remove it
    Test(test::Args),
    /// Start the stack, run one command in it, and remove it
    Run(run::Args),
    /// Validate the configuration and the tests, without starting anything
    Check(check::Args),
    /// Show the project's services, routes, auth scheme, tables, stubs and tests
    Describe(describe::Args),
    /// Start the stack, or bring it up to date, and leave it running
    Up(up::Args),
    /// Run a command, or a shell, in a running stack
    Exec(exec::Args),
    /// Send one HTTP request to a running stack, and show what it did
    Request(request::Args),
    /// Run one step of a test on a running stack
    Step(step::Args),
    /// Run psql on a running stack's database
    Psql(psql::Args),
    /// Show the output of services, resources and outbound calls
    Logs(logs::Args),
    /// Restart services with the project's current files
    Restart(restart::Args),
    /// Discard the database's data, and go back to its baseline or a snapshot
    Reset(reset::Args),
    /// Save the database under a name
    Snapshot(snapshot::Args),
    /// Copy files into or out of a running stack
    Cp(cp::Args),
    /// List long-lived stacks
    Ls(ls::Args),
    /// End a stack's processes and keep its files
    Stop(Named),
    /// End a stack and remove its files
    Down(down::Args),
    /// Try each thing that a sandbox needs, and print the fix for what fails
    Doctor(doctor::Args),
    /// Remove the caches that no sandbox uses, and leftover pods
    Prune(prune::Args),
    /// Print the schema of sandtest.toml, of a test file or of the control API
    Schema(schema::Args),
    /// Serve the control API to a test runner on this machine, until standard input closes
    Serve,
    /// Let Codex run commands, edit files and make requests in a stack
    ExecServer(exec_server::Args),
    /// Serve coding agents over MCP, on standard input and output
    Mcp(mcp::Args),
    /// Teach coding agents to use sandtest
    #[command(subcommand)]
    Skill(skill::Args),
    /// Print completions for a shell
    Completions(completions::Args),
    /// Write manual pages into a folder
    Man(man::Args),
}

impl Command {
    pub(crate) async fn run(self, cwd: &Path) -> Outcome {
        match self {
            Self::Init(args) => init::run(args, cwd).await,
            Self::Import(args) => import::run(&args, cwd),
            Self::Test(args) => test::run(args, cwd).await,
            Self::Run(args) => run::run(args, cwd).await.map_err(Failure::for_wrapper),
            Self::Check(args) => check::run(&args, cwd),
            Self::Describe(args) => describe::run(args, cwd).await,
            Self::Up(args) => up::run(args, cwd).await,
            Self::Exec(args) => exec::run(args, cwd).await.map_err(Failure::for_wrapper),
            Self::Request(args) => request::run(args, cwd).await,
            Self::Step(args) => step::run(args, cwd).await,
            Self::Psql(args) => psql::run(args, cwd).await.map_err(Failure::for_wrapper),
            Self::Logs(args) => logs::run(args, cwd).await,
            Self::Restart(args) => restart::run(args, cwd).await,
            Self::Reset(args) => reset::run(args, cwd).await,
            Self::Snapshot(args) => snapshot::run(args, cwd).await,
            Self::Cp(args) => cp::run(args, cwd).await,
            Self::Ls(args) => ls::run(&args),
            Self::Stop(args) => stop::run(&args, cwd).await,
            Self::Down(args) => down::run(args, cwd).await,
            Self::Doctor(args) => doctor::run(args, cwd).await,
            Self::Prune(args) => prune::run(&args, cwd).await,
            Self::Schema(args) => schema::run(&args),
            Self::Serve => serve::run(cwd).await,
            Self::ExecServer(args) => exec_server::run(args, cwd).await,
            Self::Mcp(args) => mcp::run(args, cwd).await,
            Self::Skill(args) => skill::run(&args, cwd),
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => man::run(&args),
        }
    }
}
