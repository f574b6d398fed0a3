use std::path::PathBuf;
use std::process::ExitCode;

use crate::failure::{Failure, Outcome};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: &Args) -> Outcome {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(crate::command_line(), folder))
        .map_err(|error| Failure::usage(format!("cannot write into {}: {error}", folder.display())))?;
    Ok(ExitCode::SUCCESS)
}
