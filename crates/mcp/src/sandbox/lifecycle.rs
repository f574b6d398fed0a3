//! Listing, starting, stopping and removing sandboxes.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use sandtest_stack::{Record, Stack, Status, StopMode, Up, UpOutcome};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::NameArg;
use super::create::Defaults;
use super::selector::{Selector, StatusFilter, status};
use crate::call::Call;
use crate::connections::STOP_TIMEOUT;
use crate::failure::{Failure, Result};
use crate::tool::Effect::{Adds, Changes, Reads};
use crate::tool::Tool;

const WAIT_INTERVAL: Duration = Duration::from_millis(50);

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("sandbox_list", Reads, list, "List sandboxes: all, or those with the names or labels."),
        Tool::new("sandbox_status", Reads, running, "Like sandbox_list, but by default only running ones."),
        Tool::new("sandbox_inspect", Reads, inspect, "Show a sandbox's status and configuration."),
        Tool::new("sandbox_start", Adds, start, "Start stopped sandboxes. They have their files again."),
        Tool::new("sandbox_stop", Changes, stop, "End sandboxes' processes and keep their files."),
        Tool::new("sandbox_wait", Reads, wait, "Wait until sandboxes have stopped."),
        Tool::new(
            "sandbox_remove",
            Changes,
            remove,
            "Remove sandboxes and their files, but not what they mount. A running one needs `force`.",
        ),
    ]
}

fn summary(record: &Record) -> Value {
    json!({
        "name": record.name,
        "status": status(record),
        "image": record.plan.config.sandbox.image.to_string(),
        "labels": Defaults::other_labels(&record.plan),
        "createdAt": record.created,
        "updatedAt": record.updated,
    })
}

async fn list(call: Call, selector: Selector) -> Result<Value> {
    call.blocking(move |call| Ok(selector.matching(call)?.iter().map(summary).collect())).await
}

async fn running(call: Call, mut selector: Selector) -> Result<Value> {
    if !selector.is_specific() {
        selector.status.get_or_insert(StatusFilter::Running);
    }
    list(call, selector).await
}

async fn inspect(call: Call, named: NameArg) -> Result<Value> {
    let record = Record::get(&call.store, &named.parse()?)?;
    let (config, options) = (&record.plan.config, &record.plan.options);
    let mut data = summary(&record);
    data["config"] = json!({
        "project": record.plan.file,
        "user": options.user,
        "workdir": options.workdir,
        "hostname": options.hostname,
        "envNames": config.env.names().collect::<Vec<_>>(),
        "mounts": options.mounts,
        "allow": config.network.allow.iter().map(ToString::to_string).collect::<Vec<_>>(),
        "published": record.published,
        "limitsInForce": record.limits,
        "maxDurationSecs": options.max_duration.map(|limit| limit.as_secs()),
        "idleTimeoutSecs": options.idle_timeout.map(|limit| limit.as_secs()),
    });
    Ok(data)
}

/// Runs `act` on all the sandboxes concurrently. A failure does not cancel the others.
async fn each<F: Future<Output = Result<Value>>>(
    records: Vec<Record>,
    act: impl Fn(Record) -> F,
) -> Result<Value> {
    join_all(records.into_iter().map(act)).await.into_iter().collect()
}

async fn start(call: Call, selector: Selector) -> Result<Value> {
    let call = &call;
    each(selector.targets(call)?, |record| async move {
        Ok(match resume(call, &record).await? {
            Up::AlreadyRunning | Up::Restarted => {
                json!({ "name": record.name, "started": false, "alreadyRunning": true })
            }
            Up::Created | Up::Resumed => json!({ "name": record.name, "started": true }),
        })
    })
    .await
}

pub(super) async fn resume(call: &Call, record: &Record) -> Result<Up> {
    // Check the config file before reading it, because it may have become a link to a path outside the
    // allowlist.
    if let Some(file) = &record.plan.file {
        call.settings.host_path(file)?;
    }
    let plan = call.confine(record.plan.reloaded()?).await?;
    let UpOutcome { up, warnings, .. } =
        Stack::resume(&record.name, plan, &call.store, &call.progress).await?;
    warnings.into_iter().for_each(|warning| call.warn(warning));
    Ok(up)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StopArgs {
    #[serde(flatten)]
    selector: Selector,
    /// Kill at once
    #[serde(default)]
    force: bool,
    /// When to kill what has not ended. Default 10000
    timeout_ms: Option<u32>,
}

async fn stop(call: Call, StopArgs { selector, force, timeout_ms }: StopArgs) -> Result<Value> {
    let call = &call;
    let stop_mode = if force {
        call.warn_of_unused("timeoutMs", &timeout_ms);
        StopMode::Now
    } else {
        StopMode::Within(timeout_ms.map_or(STOP_TIMEOUT, |given| Duration::from_millis(given.into())))
    };
    each(selector.targets(call)?, |record| async move {
        record.check_keeps_files()?;
        let name = record.name;
        Ok(match call.stop(&name, stop_mode).await? {
            true => json!({ "name": name, "stopped": true, "status": "stopped" }),
            false => json!({ "name": name, "stopped": false, "alreadyStopped": true }),
        })
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct RemoveArgs {
    #[serde(flatten)]
    selector: Selector,
    #[serde(default)]
    force: bool,
}

async fn remove(call: Call, RemoveArgs { selector, force }: RemoveArgs) -> Result<Value> {
    let (call, records) = (&call, selector.targets(&call)?);
    if !force
        && let Some(Record { name, .. }) = records.iter().find(|record| record.status != Status::Stopped)
    {
        return Err(Failure::new(format!("sandbox `{name}` is running; stop it first, or pass `force`")));
    }
    each(records, |Record { name, .. }| async move {
        call.remove(&name).await?;
        Ok(json!({ "name": name, "removed": true }))
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WaitArgs {
    #[serde(flatten)]
    selector: Selector,
    /// Default: the server's timeout, after any `maxDuration`
    timeout_ms: Option<u32>,
}

async fn wait(call: Call, WaitArgs { selector, timeout_ms }: WaitArgs) -> Result<Value> {
    let call = &call;
    each(selector.targets(call)?, |record| async move {
        let usual = call
            .settings
            .default_timeout
            .saturating_add(record.plan.options.max_duration.unwrap_or_default());
        let limit = timeout_ms.map_or(usual, |given| Duration::from_millis(given.into()));
        let name = &record.name;
        let stopped = async {
            loop {
                match call.find(name)? {
                    Some(now) if now.status != Status::Stopped => tokio::time::sleep(WAIT_INTERVAL).await,
                    last => return Result::<_>::Ok(last),
                }
            }
        };
        let late =
            |_| Failure::new(format!("timed out waiting for sandbox `{name}` to stop; raise `timeoutMs`"));
        let last = tokio::time::timeout(limit, stopped).await.map_err(late)??;
        // A sandbox has no main process, so it has no exit code either.
        Ok(json!({
            "name": name,
            "status": last.as_ref().map_or("removed", status),
            "exitCode": null,
            "signal": null,
            "observedAt": Timestamp::now(),
            "source": last.and_then(|last| last.ending),
        }))
    })
    .await
}
