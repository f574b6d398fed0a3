use std::path::Path;
use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use sandtest_stack::{Error, Record};
use sandtest_store::{Progress, Store};

use crate::advice::advice;
use crate::failure::{BROKEN, Outcome};
use crate::named::Named;
use crate::output;

/// How many stacks are removed at once. Each removal mostly waits for the kernel.
const MAX_CONCURRENT: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    named: Named,
    /// Every stack of yours, whatever its project
    #[arg(long, conflicts_with = "name")]
    all: bool,
}

pub(crate) async fn run(args: Args, cwd: &Path) -> Outcome {
    let (store, progress) = (Store::open()?, Progress::stderr());
    let remove = async |name| sandtest_stack::remove(&store, &name, &progress).await.map(|()| name);
    if !args.all {
        output::line(format_args!("{} is removed", remove(args.named.name(cwd)?).await?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let removals = stream::iter(Record::list(&store)?).map(|(name, _)| remove(name)).buffered(MAX_CONCURRENT);
    let mut code = ExitCode::SUCCESS;
    for removed in removals.collect::<Vec<_>>().await {
        match removed {
            Ok(name) => output::line(format_args!("{name} is removed"))?,
            // Another process has removed the stack meanwhile.
            Err(Error::NotFound(_)) => {}
            Err(error) => {
                output::error(&error.explain(advice));
                code = BROKEN.into();
            }
        }
    }
    Ok(code)
}
