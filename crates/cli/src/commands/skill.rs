use std::fs;
use std::path::Path;
use std::process::ExitCode;

use sandtest_mcp::skill::{CLIENTS, TEXT};

use crate::failure::{Failure, Outcome};
use crate::output;

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Write the skill into this folder, and print how to register the MCP server
    Install {
        /// Replace a skill of the same name that says something else
        #[arg(long)]
        force: bool,
    },
}

pub(crate) fn run(&Args::Install { force }: &Args, cwd: &Path) -> Outcome {
    let mut files = CLIENTS.iter().map(|client| client.skill_file);
    let differs = |file: &&str| fs::read(cwd.join(file)).is_ok_and(|old| old != TEXT.as_bytes());
    if let Some(file) = files.find(|file| !force && differs(file)) {
        return Err(Failure::usage(format!("{file} exists and says something else; `--force` replaces it")));
    }
    let program = crate::helper::caller().map_or_else(std::env::current_exe, |caller| Ok(caller.program))?;
    for client in CLIENTS {
        let path = cwd.join(client.skill_file);
        fs::create_dir_all(path.parent().unwrap_or(cwd))
            .and_then(|()| sandtest_store::replace_file(&path, TEXT))
            .map_err(|error| Failure::broken(format!("cannot write {}: {error}", client.skill_file)))?;
        output::line(format_args!(
            "{}: wrote {}. Register the server in {}:\n\n{}\n",
            client.name,
            client.skill_file,
            client.settings_file,
            (client.registration)(&program)
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
