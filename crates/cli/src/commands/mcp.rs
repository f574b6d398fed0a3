use std::path::Path;
use std::process::ExitCode;

use clap::ValueEnum;
use sandtest_mcp::{Settings, ToolSet};
use sandtest_spec::config::Backend;
use sandtest_store::Store;

use crate::failure::{Failure, Outcome};
use crate::interrupt::interruptible;
use crate::options::backend_parser;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Which tools to offer; each one costs the agent some of its context
    #[arg(long, value_name = "SET", default_value = "all")]
    tools: Tools,
    /// What isolates the sandboxes, whatever a sandtest.toml says
    #[arg(long, value_name = "B", value_parser = backend_parser())]
    backend: Option<Backend>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tools {
    /// Those for testing the project
    Stack,
    /// microsandbox's
    Sandbox,
    /// Both
    All,
}

pub(crate) async fn run(Args { tools, backend }: Args, cwd: &Path) -> Outcome {
    let tools = match tools {
        Tools::Stack => ToolSet::Stack,
        Tools::Sandbox => ToolSet::Sandbox,
        Tools::All => ToolSet::All,
    };
    let settings = Settings::from_environment(cwd).map_err(Failure::usage)?.on_backend(backend);
    let mut outcome = Ok(ExitCode::SUCCESS);
    let signalled = async { outcome = interruptible(std::future::pending::<Outcome>()).await };
    sandtest_mcp::serve(tools, settings, Store::open()?, signalled).await.map_err(Failure::broken)?;
    outcome
}
