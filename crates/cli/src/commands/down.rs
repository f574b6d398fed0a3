use std::path::Path;
use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use sandtest_stack::{Error, Name, Record, WarmFolder};
use sandtest_store::{Progress, Store};

use crate::advice::advice;
use crate::failure::{BROKEN, Failure, Outcome};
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
        let name = args.named.name(cwd)?;
        let was_warm = remove_warm(&store, &name).await?;
        match remove(name).await {
            Err(Error::NotFound(_)) if was_warm => {}
            removed => output::line(format_args!("{} is removed", removed?))?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    for name in WarmFolder::names(&store)? {
        remove_warm(&store, &name).await?;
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

/// Ends what `test --warm` has kept for the project whose stack has this `name`, and returns whether there was any.
async fn remove_warm(store: &Store, name: &Name) -> Result<bool, Failure> {
    let was_warm = WarmFolder::new(store, name).remove().await?;
    if was_warm {
        output::line(format_args!("the warm stack of {name} is removed"))?;
    }
    Ok(was_warm)
}
