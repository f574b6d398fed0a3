//! The output of commands in a sandbox's log.

use jiff::Timestamp;
use sandtest_sandbox::{Channel, Pid};
use sandtest_stack::{LogLine, LogQuery, Record, Stack};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::NameArg;
use super::content::byte_limit;
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::tool::Effect::Reads;
use crate::tool::Tool;

/// The most bytes that one write adds to the log: a command's whole output, or one chunk of an exec
/// session's.
const LOGGED_BYTES: usize = 64 << 10;

pub(super) fn tools() -> Vec<Tool> {
    vec![Tool::new(
        "sandbox_logs_read",
        Reads,
        read,
        "Read what commands printed, also in a stopped sandbox.",
    )]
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
        let source = match channel {
            _ if self.on_terminal => "terminal",
            Channel::Stdout => "stdout",
            Channel::Stderr => "stderr",
        };
        let mut text = String::from_utf8_lossy(&bytes[..bytes.len().min(LOGGED_BYTES)]).into_owned();
        if bytes.len() > LOGGED_BYTES {
            text.push_str("\n[the rest is not logged]");
        }
        self.stack.log(format!("{source}:{}", self.pid.0), text).await
    }
}

/// Where a line came from, and the process that wrote it if it was a command.
fn origin(line: &LogLine) -> (Source, Option<u32>) {
    match line.source.split_once(':') {
        Some(("stdout", pid)) => (Source::Stdout, pid.parse().ok()),
        Some(("stderr", pid)) => (Source::Stderr, pid.parse().ok()),
        Some(("terminal", pid)) => (Source::Output, pid.parse().ok()),
        _ => (Source::System, None),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct LogArgs {
    #[serde(flatten)]
    sandbox: NameArg,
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

async fn read(call: Call, args: LogArgs) -> Result<Value> {
    let parse_time = |argument, text: Option<String>, default| {
        let invalid =
            |_| Failure::invalid(format!("`{argument}` must be a time such as 2026-01-31T12:00:00Z"));
        match text {
            Some(text) => text.parse().map_err(invalid),
            None => Ok(default),
        }
    };
    let period =
        parse_time("since", args.since, Timestamp::MIN)?..=parse_time("until", args.until, Timestamp::MAX)?;
    let record = Record::get(&call.store, &args.sandbox.parse()?)?;
    let mut page = call.read_log(record, LogQuery::default()).await?;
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
