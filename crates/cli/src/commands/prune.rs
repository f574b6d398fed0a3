use std::path::Path;
use std::process::ExitCode;

use bytesize::ByteSize;
use sandtest_sandbox::Capabilities;
use sandtest_sandbox::cluster;
use sandtest_spec::config::{Backend, Kubernetes};
use sandtest_stack::Plan;
use sandtest_store::{Progress, Pruned, Store};
use serde::Serialize;

use crate::failure::{Failure, Outcome};
use crate::options::backend_parser;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// With `kubernetes`, also delete leftover pods; by default, what sandtest.toml says
    #[arg(long, value_name = "B", value_parser = backend_parser())]
    backend: Option<Backend>,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Counts {
    #[serde(flatten)]
    caches: Pruned,
    #[serde(skip_serializing_if = "Option::is_none")]
    pods: Option<u64>,
}

pub(crate) async fn run(args: &Args, cwd: &Path) -> Outcome {
    let settings = args.cluster(cwd)?;
    let caches @ Pruned { removed, kept, freed_bytes } =
        sandtest_stack::prune(&Store::open()?, &Progress::stderr())?;
    if !args.json {
        let entries = if removed == 1 { "entry" } else { "entries" };
        let freed = ByteSize(freed_bytes);
        output::line(format_args!("Freed {freed}: removed {removed} cache {entries}, kept {kept} in use"))?;
    }
    let pods = match settings {
        Some(settings) => Some(cluster::prune(&settings).await.map_err(Failure::broken)?),
        None => None,
    };
    match pods {
        _ if args.json => output::json(&Counts { caches, pods })?,
        Some(1) => output::line("Deleted 1 leftover pod")?,
        Some(pods) => output::line(format_args!("Deleted {pods} leftover pods"))?,
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// The cluster to prune, if any. A mistake in `sandtest.toml` is an error only if `--backend` asks for
    /// the cluster.
    fn cluster(&self, cwd: &Path) -> Result<Option<Kubernetes>, Failure> {
        let config = match self.backend {
            Some(backend) if Capabilities::of(backend).is_local => None,
            Some(_) => Some(Plan::find(cwd)?.config),
            None => Plan::find(cwd)
                .ok()
                .map(|plan| plan.config)
                .filter(|config| !Capabilities::of(config.sandbox.backend).is_local),
        };
        Ok(config.map(|config| config.kubernetes))
    }
}
