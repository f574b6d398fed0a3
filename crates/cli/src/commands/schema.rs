use std::process::ExitCode;

use sandtest_spec::schema;

use crate::failure::Outcome;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to describe
    file: File,
}

#[derive(Clone, clap::ValueEnum)]
enum File {
    /// sandtest.toml
    Config,
    /// A test file
    Tests,
    /// The control API, as an OpenAPI document
    Api,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let schema = match args.file {
        File::Config => schema::config(),
        File::Api => sandtest_runner::control::openapi_document(),
        File::Tests => sandtest_runner::test_file_schema(),
    };
    output::line(format_args!("{schema:#}"))?;
    Ok(ExitCode::SUCCESS)
}
