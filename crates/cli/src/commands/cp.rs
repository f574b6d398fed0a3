use std::path::Path;
use std::process::ExitCode;

use sandtest_stack::{copy_in, copy_out};

use crate::failure::{Failure, Outcome};
use crate::named::Named;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// A file or folder; `:PATH` is inside
    #[arg(value_name = "SRC")]
    from: String,
    /// Its new name, or a folder to put it in
    #[arg(value_name = "DEST")]
    to: String,
}

pub(crate) async fn run(Args { named, from, to }: Args, cwd: &Path) -> Outcome {
    let (inside, outward) = match (from.strip_prefix(':'), to.strip_prefix(':')) {
        (Some(inside), None) => (inside, true),
        (None, Some(inside)) => (inside, false),
        _ => {
            return Err(Failure::usage(
                "exactly one of the two paths must start with `:`, which means inside",
            ));
        }
    };
    let stack = named.attach(cwd).await?;
    let (files, inside) = (stack.view().await?.files(), stack.folder_for(cwd).join(inside));
    if outward {
        copy_out(&files, &inside, Path::new(&to)).await?;
    } else {
        copy_in(&files, Path::new(&from), &inside).await?;
    }
    Ok(ExitCode::SUCCESS)
}
