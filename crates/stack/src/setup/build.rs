//! Runs one set-up step. The step has its own sandbox, because its network policy differs from the stack's.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::try_join_all;
use sandtest_egress::{Egress, Outcome, SetupAccess};
use sandtest_sandbox::{Command, Layer, Project, ProjectWrites, Reads, Sandbox, ViewSpec, Writes};
use sandtest_store::{Progress, remove_tree};
use tokio::task::JoinSet;

use super::{Step, title};
use crate::log::Log;
use crate::network::{Network, extra_files, reach};
use crate::resolved::logged_command;
use crate::{Error, Result, task};

/// How many refused or failed calls a failure shows.
const CALLS_SHOWN: usize = 5;

/// Runs the step with its writes going to `layer`, and returns the paths that it read. No process is left
/// running.
pub(super) async fn run(step: &Step, layer: &Layer, progress: &Progress) -> Result<Reads> {
    let _running = progress.spinner(format!("Set-up: {}", title(step.settings())));
    let git = step.project.git.iter().map(|git| git.path.clone());
    if let Some(reads) = attempt(step, layer, git.chain([step.root().to_owned()]).collect()).await? {
        return Ok(reads);
    }
    // A process can have only one tracer, so a step that uses ptrace itself runs again, unobserved and on an
    // empty layer.
    let written = layer.root().with_file_name("");
    for part in std::fs::read_dir(&written).map_err(Error::io("list", &written))?.flatten() {
        remove_tree(&part.path()).map_err(Error::io("remove", part.path()))?;
    }
    attempt(step, layer, Vec::new()).await?;
    Ok(Reads::Unknown)
}

/// Returns `None` if the step tried to use ptrace while it was being observed.
async fn attempt(step: &Step, layer: &Layer, observe: Vec<PathBuf>) -> Result<Option<Reads>> {
    let sandbox =
        Sandbox::start(&step.resolved.store, &step.resolved.plan.sandbox_options().for_building()).await?;
    let result = run_in(&sandbox, step, layer, observe).await;
    sandbox.close().await;
    result
}

async fn run_in(
    sandbox: &Sandbox,
    step: &Step,
    layer: &Layer,
    observe: Vec<PathBuf>,
) -> Result<Option<Reads>> {
    let (Step { resolved, before, project, .. }, settings) = (step, step.settings());
    let host_env =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let access = SetupAccess::new(reach(&resolved.plan), host_env);
    let network = Network::new(Egress::new(access.policy, Vec::new()), Log::default());
    let mut tasks = JoinSet::new();
    network.serve(sandbox, &mut tasks);

    let writes = Writes::Keep(layer.clone());
    let mut mounts = resolved.package_and_cache_mounts(&writes);
    mounts.extend(resolved.read_only_mounts().cloned());
    mounts.extend(project.git_mounts(&Writes::Discard));
    mounts.extend(resolved.resource_mounts(|name| settings.uses(name)));
    let used = resolved.factories.iter().filter(|factory| settings.uses(factory.name()));
    let _scratch = try_join_all(used.map(|factory| factory.start_scratch(sandbox))).await?;
    let mut files = extra_files(access.files);
    files.extend(project.added_files(step.root()));
    let project = Project {
        only_at_workspace: step.is_portable(),
        path: project.root.clone(),
        hide: project.unseen_by_steps(),
        writes: ProjectWrites::Private(writes.clone()),
    };
    let (image, layers) = (resolved.image.clone(), before.layers(resolved));
    let view =
        sandbox.view(&ViewSpec { image, layers, writes, project: Some(project), mounts, files }).await?;

    let env = resolved.setup_environment(&access.variables.into_iter().collect(), settings)?;
    let command = Command { observe, ..logged_command(settings.run.argv(), env, &step.cwd()) };
    let outcome = task::run(&view, command, settings.timeout).await?;
    view.close(Duration::ZERO).await?;
    let reads = outcome.reads().await?;
    if reads == Reads::TriedToTrace {
        return Ok(None);
    }
    let Some(mut failure) = outcome.failure else { return Ok(Some(reads)) };
    let calls = network.egress.calls().since(sandtest_egress::Cursor::default()).entries;
    let mut problems: Vec<_> =
        calls.iter().filter(|call| call.problem().is_some()).map(ToString::to_string).collect();
    problems.dedup();
    failure.extend(problems.iter().take(CALLS_SHOWN).map(|call| format!("\nOutbound: {call}")));
    let what = format!("set-up step `{}`", title(settings));
    let met_private_address =
        calls.iter().any(|call| matches!(call.outcome, Outcome::Refused { is_private_address: true, .. }));
    Err(Error::StepFailed {
        what,
        failure,
        tail: outcome.tail,
        hidden: before.hidden().to_vec(),
        met_private_address,
    })
}
