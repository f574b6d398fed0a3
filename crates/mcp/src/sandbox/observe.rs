//! Logs, metrics, and whether sandboxes can run here at all.

use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use sandtest_sandbox::{Channel, Pid};
use sandtest_spec::Config;
use sandtest_stack::{LogLine, LogQuery, Name, Plan, Record, Stack, Status};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Named, byte_limit};
use crate::call::Call;
use crate::connections::Connected;
use crate::failure::{Failure, Result};
use crate::stack::read_log;
use crate::tool::Effect::Reads;
use crate::tool::{Nothing, Tool};

/// How much of one command's output, or of one piece of a session's, goes to the log.
const LOGGED_BYTES: usize = 64 << 10;
/// How long the processor's use is watched.
const CPU_SAMPLE: Duration = Duration::from_millis(100);

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("sandbox_logs_read", Reads, logs, "Read what commands printed, also in a stopped sandbox."),
        Tool::new(
            "sandbox_metrics",
            Reads,
            metrics,
            "Show a sandbox's use of processor, memory, disk and network.",
        ),
        Tool::new("sandbox_metrics_all", Reads, all_metrics, "sandbox_metrics for every running sandbox."),
        Tool::new(
            "runtime_check",
            Reads,
            check,
            "Say whether sandboxes can start, and what of the host is allowed.",
        ),
        Tool::new("check_installed", Reads, check, "The same as runtime_check."),
        Tool::new("runtime_install", Reads, check, "The same as runtime_check: there is nothing to install."),
    ]
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Source {
    Stdout,
    Stderr,
    Output,
    System,
    All,
}

const COMMAND_SOURCES: [(&str, Source); 3] =
    [("stdout", Source::Stdout), ("stderr", Source::Stderr), ("terminal", Source::Output)];

/// Copies a command's output to its sandbox's log, under a source such as `stderr:42`.
pub(super) struct Logger {
    stack: Stack,
    pid: Pid,
    on_terminal: bool,
}

impl Logger {
    pub fn new(stack: &Stack, pid: Pid, on_terminal: bool) -> Self {
        Self { stack: stack.clone(), pid, on_terminal }
    }

    pub async fn write(&self, channel: Channel, bytes: &[u8]) -> sandtest_stack::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let (source, _) = COMMAND_SOURCES[if self.on_terminal { 2 } else { channel as usize }];
        let mut text = String::from_utf8_lossy(&bytes[..bytes.len().min(LOGGED_BYTES)]).into_owned();
        if bytes.len() > LOGGED_BYTES {
            text.push_str("\n[the rest is not logged]");
        }
        self.stack.log(format!("{source}:{}", self.pid.0), text).await
    }
}

/// Where a line came from, and the process that wrote it if it was a command.
fn origin(line: &LogLine) -> (Source, Option<u32>) {
    let command = line.source.split_once(':').and_then(|(name, pid)| {
        let (_, source) = COMMAND_SOURCES.iter().find(|(known, _)| *known == name)?;
        Some((*source, pid.parse().ok()))
    });
    command.unwrap_or((Source::System, None))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct LogArgs {
    #[serde(flatten)]
    sandbox: Named,
    /// Lines. Default 1000
    tail: Option<usize>,
    /// An ISO 8601 time
    since: Option<String>,
    until: Option<String>,
    #[serde(default)]
    sources: Vec<Source>,
    /// A substring
    grep: Option<String>,
    /// Process ids
    #[serde(default)]
    session_ids: Vec<u32>,
    /// For each entry
    max_bytes: Option<usize>,
}

async fn logs(call: Call, args: LogArgs) -> Result<Value> {
    let moment = |argument, text: Option<String>, default| {
        let invalid =
            |_| Failure::invalid(format!("`{argument}` must be a time such as 2026-01-31T12:00:00Z"));
        text.map_or(Ok(default), |text| text.parse().map_err(invalid))
    };
    let period = moment("since", args.since, Timestamp::MIN)?..=moment("until", args.until, Timestamp::MAX)?;
    let record = Record::get(&call.store, &args.sandbox.parse()?)?;
    let mut page = read_log(&call, record, LogQuery::default()).await?;
    page.lines.retain(|line| {
        let (source, pid) = origin(line);
        period.contains(&line.time)
            && (args.sources.is_empty()
                || args.sources.iter().any(|wanted| [source, Source::All].contains(wanted)))
            && (args.session_ids.is_empty() || pid.is_some_and(|pid| args.session_ids.contains(&pid)))
            && args.grep.as_ref().is_none_or(|part| line.text.contains(part))
    });
    let skipped = page.lines.len().saturating_sub(args.tail.unwrap_or(1000));
    if skipped > 0 && args.tail.is_none() {
        call.warn(format!("{skipped} earlier lines are left out; raise `tail` for more"));
    }
    if page.omitted > 0 {
        call.warn(format!("the log no longer has its first {} lines", page.omitted));
    }
    let limit = byte_limit(&call, args.max_bytes);
    let entries = page.lines[skipped..].iter().enumerate().map(|(index, line)| {
        let (source, pid) = origin(line);
        json!({
            "timestamp": line.time,
            "source": source,
            "sessionId": pid,
            "text": call.cut(&format!("entries[{index}].text"), &line.text, limit),
            "cursor": line.cursor.0.to_string(),
        })
    });
    Ok(json!({ "entries": entries.collect::<Vec<_>>(), "nextCursor": page.next.0.to_string() }))
}

async fn metrics(call: Call, named: Named) -> Result<Value> {
    measure(named.connect(&call).await?).await
}

async fn all_metrics(call: Call, _: Nothing) -> Result<Value> {
    let call = &call;
    let records = Record::list(&call.store)?.into_iter().filter_map(|(_, record)| record.ok());
    let names: Vec<Name> =
        records.filter(|record| record.status == Status::Running).map(|record| record.name).collect();
    let measured =
        join_all(names.iter().map(|name| async move { measure(call.connect(name).await?).await })).await;
    let rows = names.iter().zip(measured).filter_map(|(name, metrics)| {
        let skip = |failure: Failure| call.warn(format!("`{name}` is left out: {}", failure.message));
        Some((name.to_string(), metrics.map_err(skip).ok()?))
    });
    Ok(rows.collect())
}

async fn measure(Connected { stack, record, .. }: Connected) -> Result<Value> {
    let (before, began) = (stack.sandbox().usage().await?, std::time::Instant::now());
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

async fn check(call: Call, _: Nothing) -> Result<Value> {
    let settings = &call.settings;
    let mut plan = Plan::new(Config::new(&settings.cwd));
    plan.options.without_project = true;
    plan.config.sandbox.backend = settings.backend.unwrap_or_default();
    let (installed, message) = match Stack::start(plan, &call.store, &call.progress).await {
        Ok(stack) => {
            stack.close().await;
            (true, "sandboxes can start".to_owned())
        }
        Err(error) => (false, error.to_string()),
    };
    let paths = settings.host_paths.iter().flatten().map(|path| path.to_string_lossy());
    let secrets = settings.secrets.iter().map(|grant| format!("{}@{}", grant.name, grant.host));
    Ok(json!({
        "installed": installed,
        "message": message,
        "serverVersion": env!("CARGO_PKG_VERSION"),
        "platform": std::env::consts::OS,
        "arch": std::env::consts::ARCH,
        "hostPathPolicy": if settings.host_paths.is_some() { "allowlist" } else { "unrestricted" },
        "hostPaths": paths.collect::<Vec<_>>(),
        "hostVariables": settings.host_variables,
        "hostPorts": settings.host_ports,
        "secrets": secrets.collect::<Vec<_>>(),
        "privateNetwork": settings.private_network,
        "dangerousEnabled": settings.dangerous,
    }))
}
