use std::process::ExitCode;

use bytesize::ByteSize;
use sandtest_store::{Pruned, Store};

use crate::failure::Outcome;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let pruned @ Pruned { removed, kept, freed_bytes } = Store::open()?.prune()?;
    if args.json {
        output::json(&pruned)?;
    } else {
        let entries = if removed == 1 { "entry" } else { "entries" };
        let freed = ByteSize(freed_bytes);
        output::line(format_args!("Freed {freed}: removed {removed} cache {entries}, kept {kept} in use"))?;
    }
    Ok(ExitCode::SUCCESS)
}
