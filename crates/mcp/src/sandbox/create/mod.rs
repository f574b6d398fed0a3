//! Creating sandboxes: named ones, throwaway ones for one command, and ones from a snapshot.
//!
//! Each argument is taken out of its struct when it is used. The agent is warned of those that are left, so
//! that none is silently ignored.

mod defaults;
mod mounts;
mod network;
mod patches;
mod root;
mod spec;

use std::time::Duration;

use sandtest_logging::LogIgnored;
use sandtest_sandbox::Capabilities;
use sandtest_sandbox::{Capture, Keep};
use sandtest_stack::{Name, Plan, Snapshot, Stack, StopMode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub(super) use self::defaults::Defaults;
use self::mounts::Mount;
use self::network::Port;
use self::spec::{PreparedSandbox, Spec};
use super::NameArg;
use super::command::{self, Options, Program};
use super::content::byte_limit;
use crate::call::Call;
use crate::connections::STOP_TIMEOUT;
use crate::failure::{Failure, Result};
use crate::tool::Effect::{Adds, Changes};
use crate::tool::Tool;

const SHARED_KERNEL: &str =
    "this sandbox is made of Linux namespaces and shares the host's kernel; it is not a microVM";

/// Options that are accepted for compatibility, and whose contents are never read.
type Opaque = Map<String, Value>;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "sandbox_create",
            Changes,
            create,
            "Create and start a named sandbox with its own files and network. It can reach public addresses, \
             and stays until it is removed.",
        ),
        Tool::new("sandbox_run", Changes, run, "Run one shell script in a new sandbox, and remove that."),
        Tool::new("sandbox_restore", Adds, restore, "Create and start a sandbox with a snapshot's files."),
    ]
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
struct Lifetime {
    /// Seconds; 0 is no limit
    #[schemars(range(min = 0))]
    max_duration: Option<f64>,
    #[schemars(range(min = 0))]
    idle_timeout: Option<f64>,
    lifecycle: Lifecycle,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    /// With false, it stops when this server exits
    detached: Option<bool>,
    /// Remove any sandbox of this name first
    replace: Option<bool>,
    replace_timeout_ms: Option<u32>,
    #[schemars(range(min = 0))]
    max_duration_secs: Option<f64>,
    #[schemars(range(min = 0))]
    idle_timeout_secs: Option<f64>,
    log_level: Option<String>,
    metrics_sample_interval_ms: Option<u64>,
    disable_metrics_sample: Option<bool>,
    quiet_logs: Option<bool>,
}

/// The nested form of an argument, or else its flat one.
fn take_either<T>(nested: &mut Option<T>, flat: &mut Option<T>) -> Option<T> {
    nested.take().or_else(|| flat.take())
}

/// Rounds up a number that the first generation of microsandbox's tools allows to be fractional.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the cast saturates, as is wanted"
)]
fn round_up(number: f64) -> u32 {
    number.ceil() as u32
}

fn time_limit(nested: &mut Option<f64>, flat: &mut Option<f64>) -> Option<Duration> {
    let seconds = take_either(nested, flat).map(round_up).filter(|&seconds| seconds > 0)?;
    Some(Duration::from_secs(seconds.into()))
}

#[derive(Deserialize, JsonSchema)]
struct CreateArgs {
    #[serde(flatten)]
    sandbox: NameArg,
    #[serde(flatten)]
    spec: Spec,
    #[serde(flatten)]
    lifetime: Lifetime,
}

async fn create(call: Call, CreateArgs { sandbox, mut spec, mut lifetime }: CreateArgs) -> Result<Value> {
    let name = sandbox.parse()?;
    let labels = spec.take_labels();
    let PreparedSandbox { mut plan, patches, defaults } = spec.prepare(&call).await?;
    let Lifetime { max_duration, idle_timeout, lifecycle } = &mut lifetime;
    plan.options.max_duration = time_limit(&mut lifecycle.max_duration_secs, max_duration);
    plan.options.idle_timeout = time_limit(&mut lifecycle.idle_timeout_secs, idle_timeout);
    plan.options.labels = labels;
    defaults.store_in(&mut plan)?;
    let is_detached = lifecycle.detached.take().unwrap_or(true);
    if lifecycle.replace.take() == Some(true) {
        let timeout = lifecycle.replace_timeout_ms.take().map(|given| Duration::from_millis(given.into()));
        if call.find(&name)?.is_some() {
            call.stop(&name, StopMode::Within(timeout.unwrap_or(STOP_TIMEOUT))).await?;
            call.remove(&name).await?;
        }
    }
    call.warn_of_unused("", &lifetime);

    let stack = launch(&call, &name, plan).await?;
    let (cleanup_call, unfinished) = (call.clone(), name.clone());
    let undo = call.on_drop(async move { cleanup_call.remove(&unfinished).await });
    if let Err(failure) = patches::apply(&stack, patches).await {
        undo.now().await?;
        return Err(failure);
    }
    undo.dismiss();
    if !is_detached {
        stop_at_exit(&call, &name, stack);
    }
    Ok(json!({ "name": name, "status": "running" }))
}

async fn launch(call: &Call, name: &Name, plan: Plan) -> Result<Stack> {
    let stack = Stack::create(name, plan, &call.store, &call.progress).await?;
    warn_about_stack(call, &stack);
    Ok(stack)
}

fn warn_about_stack(call: &Call, stack: &Stack) {
    if Capabilities::of(stack.info().backend).shares_host_kernel {
        call.warn(SHARED_KERNEL);
    }
    stack.info().warnings.iter().for_each(|warning| call.warn(warning));
}

fn stop_at_exit(call: &Call, name: &Name, stack: Stack) {
    let (store, name) = (call.store.clone(), name.clone());
    call.server.at_exit(async move {
        // If the connection is dead, the name may belong to another sandbox by now, which must not be
        // stopped.
        if stack.view().await.is_ok() {
            sandtest_stack::stop(&store, &name, StopMode::Within(STOP_TIMEOUT)).await.log_ignored();
        }
    });
}

#[derive(Deserialize, JsonSchema)]
struct RunArgs {
    command: String,
    name: Option<String>,
    #[serde(flatten)]
    spec: Spec,
    #[serde(flatten)]
    lifetime: Lifetime,
}

/// The sandbox belongs to this process, so it cannot outlive the server, however that ends.
async fn run(call: Call, RunArgs { command, name, spec, mut lifetime }: RunArgs) -> Result<Value> {
    let name = name.unwrap_or_else(|| format!("mcp-run-{}", jiff::Timestamp::now().as_millisecond()));
    let name = Name::new(&name)?;
    let timeout = time_limit(&mut lifetime.lifecycle.max_duration_secs, &mut lifetime.max_duration);
    let timeout = timeout.unwrap_or(call.settings.default_timeout);
    call.warn_of_unused("", &lifetime);
    let PreparedSandbox { plan, patches, defaults } = spec.prepare(&call).await?;

    let stack = Stack::start(plan, &call.store, &call.progress).await?;
    warn_about_stack(&call, &stack);
    let output = async {
        patches::apply(&stack, patches).await?;
        let script = Program::Script { script: command, shell: None };
        let command = Options::default().command(&call, &stack, defaults, script).await?;
        let capture = Capture { stdin: None, timeout, max_bytes: byte_limit(&call, None), keep: Keep::Head };
        Result::<_>::Ok(stack.view().await?.output(command, capture).await?)
    };
    let output = output.await;
    stack.close().await;
    let mut data = command::describe(&call, &output?, "the command, whose limit is `maxDuration`,", timeout)?;
    data["name"] = json!(name);
    Ok(data)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RestoreArgs {
    #[serde(flatten)]
    sandbox: NameArg,
    snapshot: String,
    user: Option<String>,
    #[serde(default)]
    volumes: Vec<Mount>,
    #[serde(default)]
    ports: Vec<Port>,
    #[serde(default)]
    vsock: Vec<Opaque>,
    #[serde(flatten)]
    tuning: RestoreTuning,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RestoreTuning {
    disk_only: Option<bool>,
    forked: Option<bool>,
    snapshot_base: Option<String>,
    log_level: Option<String>,
    external_mount_policy: Option<String>,
}

async fn restore(call: Call, mut args: RestoreArgs) -> Result<Value> {
    let name = args.sandbox.parse()?;
    if !args.vsock.is_empty() {
        return Err(Failure::unsupported("`vsock`", "use `ports`"));
    }
    args.tuning.disk_only.take_if(|only| *only);
    call.warn_of_unused("", &args.tuning);
    let mut snapshot = Snapshot::get(&call.store, &Name::new(&args.snapshot)?)?;
    // A snapshot's files work on every backend, so the server's backend may replace the original.
    snapshot.plan = call.confine(snapshot.plan).await?;
    let mut plan = snapshot.restored(&call.store).await?;
    Defaults::of(&snapshot.plan)?.store_in(&mut plan)?;
    plan.options.user = args.user.or(plan.options.user);
    plan.options.mounts = mounts::convert(&call, "volumes", args.volumes)?;
    plan.options.ports = network::publish(args.ports)?;
    launch(&call, &name, call.confine(plan).await?).await?;
    Ok(json!({ "name": name, "status": "running" }))
}
