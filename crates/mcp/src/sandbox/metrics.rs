//! The resource use of running sandboxes.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use sandtest_stack::Status;
use serde_json::{Value, json};

use super::NameArg;
use crate::call::Call;
use crate::connections::Connected;
use crate::failure::{Failure, Result};
use crate::tool::Effect::Reads;
use crate::tool::{NoArgs, Tool};

/// The interval over which CPU use is measured.
const CPU_SAMPLE: Duration = Duration::from_millis(100);

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "sandbox_metrics",
            Reads,
            one,
            "Show a sandbox's use of processor, memory, disk and network.",
        ),
        Tool::new("sandbox_metrics_all", Reads, all, "sandbox_metrics for every running sandbox."),
    ]
}

async fn one(call: Call, named: NameArg) -> Result<Value> {
    measure(call.connect(&named.parse()?).await?).await
}

async fn all(call: Call, _: NoArgs) -> Result<Value> {
    let call = &call;
    let running = call.records()?.into_iter().filter(|record| record.status == Status::Running);
    let names: Vec<_> = running.map(|record| record.name).collect();
    let measured =
        join_all(names.iter().map(|name| async move { measure(call.connect(name).await?).await })).await;
    let rows = names.iter().zip(measured).filter_map(|(name, metrics)| {
        let skip = |failure: Failure| call.warn(format!("`{name}` is left out: {}", failure.message));
        Some((name.to_string(), metrics.map_err(skip).ok()?))
    });
    Ok(rows.collect())
}

async fn measure(Connected { stack, record, .. }: Connected) -> Result<Value> {
    let (before, began) = (stack.sandbox().usage().await?, Instant::now());
    tokio::time::sleep(CPU_SAMPLE).await;
    let usage = stack.sandbox().usage().await?;
    let load = usage.cpu.saturating_sub(before.cpu).div_duration_f64(began.elapsed());
    let (now, limit) = (Timestamp::now(), record.limits.memory);
    let uptime = now.duration_since(record.updated);
    Ok(json!({
        "timestamp": now,
        "cpuPercent": (load * 1000.0).round() / 10.0,
        "vcpuTimeNs": usage.cpu.as_nanos(),
        "memoryBytes": usage.memory_bytes,
        "memoryHostResidentBytes": usage.memory_bytes,
        "memoryLimitBytes": limit,
        "memoryAvailableBytes": limit.map(|limit| limit.saturating_sub(usage.memory_bytes)),
        "diskReadBytes": usage.disk_read_bytes,
        "diskWriteBytes": usage.disk_write_bytes,
        "netRxBytes": usage.network_bytes,
        "netTxBytes": usage.network_bytes,
        "uptimeSecs": uptime.as_secs(),
        "uptimeMs": uptime.as_millis(),
    }))
}
