//! A failure as short text. It has sandtest's colour codes; escape codes from the app are made visible.

use std::fmt::{self, Display, Formatter};

use anstream::adapter::strip_str;
use sandtest_spec::escape_controls;
use serde_json::Value;

use super::database::changed_row;
use super::layout::{LINES, WIDTH, heading, line, omission};
use super::{FAINT, HEADING, TraceText};
use crate::{EarlierStep, Excerpt, Failure, HttpResponse, Items, Observed, StepId};
use sandtest_spec::clip;

/// How many problems of one step are shown.
const MAX_PROBLEMS: usize = 10;
/// How many tables are shown for one earlier step.
const MAX_EARLIER_TABLES: usize = 3;
/// Headers that say nothing about why a step failed.
const HIDDEN_HEADERS: [&str; 6] =
    ["connection", "content-length", "date", "keep-alive", "server", "transfer-encoding"];

/// Shows the problems at their lines, then what came back, the trace, and the command that repeats it.
pub struct FailureText<'a>(pub &'a Failure);

impl FailureText<'_> {
    /// The text without its colours.
    pub fn plain(&self) -> String {
        strip_str(&self.to_string()).to_string()
    }
}

impl Display for FailureText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Failure { step, problems, observed, trace, earlier, repeat } = self.0;
        if let Some(StepId { title, number, setup, attempts }) = step {
            let kind = if *setup { "setup step" } else { "step" };
            let tries = if *attempts > 1 { format!(", tried {attempts} times") } else { String::new() };
            writeln!(f, "at {kind} {number}{tries}: {}", escape_controls(title))?;
        }
        for problem in problems.iter().take(MAX_PROBLEMS) {
            write!(f, "\n{}\n", problem.render().trim_end())?;
        }
        if problems.len() > MAX_PROBLEMS {
            write!(f, "\n… and {} more\n", problems.len() - MAX_PROBLEMS)?;
        }
        if let Some(observed) = observed {
            write_observed(f, observed)?;
        }
        TraceText(trace).fmt(f)?;
        write_earlier(f, earlier)?;
        match repeat {
            Some(command) => write!(f, "\n{HEADING}Repeat:{HEADING:#} {}\n", escape_controls(command)),
            None => Ok(()),
        }
    }
}

fn write_earlier(f: &mut Formatter<'_>, steps: &[EarlierStep]) -> fmt::Result {
    if !steps.is_empty() {
        heading(f, "Earlier steps")?;
    }
    for EarlierStep { step, rows, errors } in steps {
        line(f, &format!("{}step {}: {}", if step.setup { "setup " } else { "" }, step.number, step.title))?;
        for changes in rows.iter().take(MAX_EARLIER_TABLES) {
            let more =
                if changes.count > 1 { format!(" (and {} more)", changes.count - 1) } else { String::new() };
            changes
                .rows
                .iter()
                .try_for_each(|row| line(f, &format!("  {}{more}", changed_row(changes, row))))?;
        }
        omission(f, rows.iter().skip(MAX_EARLIER_TABLES).map(|changes| changes.count).sum(), "other row")?;
        errors.iter().try_for_each(|error| line(f, &format!("  {error}")))?;
    }
    Ok(())
}

fn write_observed(f: &mut Formatter<'_>, observed: &Observed) -> fmt::Result {
    match observed {
        Observed::Response(response) => write_response(f, response),
        Observed::Events(events) => write_events(f, events),
        Observed::Rows(rows) => write_items(f, "Rows", "row", rows),
        Observed::Reply { value } => heading(f, "Reply").and_then(|()| line(f, &value.to_string())),
        Observed::Calls(Items { items, total }) => {
            let calls = Items { items: items.iter().map(brief_request).collect(), total: *total };
            write_items(f, "Requests to the stub", "request", &calls)
        }
        Observed::Mail(messages) => write_items(f, "Messages", "message", messages),
        Observed::Logs { text } => write_output(f, "Written during the test", text),
        Observed::Case { report } => write_report(f, &report.text),
        Observed::Output { stdout, stderr, .. } => {
            write_output(f, "Standard output", stdout)?;
            write_output(f, "Standard error", stderr)
        }
    }
}

fn write_response(f: &mut Formatter<'_>, response: &HttpResponse) -> fmt::Result {
    heading(f, "Response")?;
    line(f, &response.status_line())?;
    for (name, value) in response.headers.iter().filter(|(name, _)| !HIDDEN_HEADERS.contains(&name.as_str()))
    {
        writeln!(f, "  {FAINT}{name}: {}{FAINT:#}", escape_controls(&clip(value, WIDTH)))?;
    }
    if let Some(body) = response.body.as_ref().filter(|body| !body.text.is_empty()) {
        let text = body.readable();
        text.lines().take(LINES).try_for_each(|text| line(f, text))?;
        match body.omitted_bytes {
            0 => omission(f, text.lines().count().saturating_sub(LINES) as u64, "more line")?,
            omitted => line(f, &format!("… {} bytes in all", body.text.len() + omitted))?,
        }
    }
    match &response.events {
        Some(events) => write_events(f, events),
        None => Ok(()),
    }
}

fn write_events(f: &mut Formatter<'_>, events: &Items) -> fmt::Result {
    if events.items.is_empty() {
        return Ok(());
    }
    heading(f, "Events")?;
    omission(f, events.total - events.items.len() as u64, "earlier event")?;
    events.items.iter().try_for_each(|event| {
        let (name, data) = crate::observed::event_text(event);
        line(f, &format!("{name}: {}", data.replace('\n', "\\n")))
    })
}

fn write_items(f: &mut Formatter<'_>, title: &str, noun: &str, list: &Items) -> fmt::Result {
    if list.items.is_empty() {
        return Ok(());
    }
    heading(f, title)?;
    list.items.iter().try_for_each(|item| line(f, &item.to_string()))?;
    omission(f, list.total.saturating_sub(list.items.len() as u64), &format!("more {noun}"))
}

/// Drops a request's headers, query and (if it is JSON) raw body, which would crowd out what tests usually
/// match.
fn brief_request(request: &Value) -> Value {
    let is_parsed = request.get("json").is_some();
    let is_noise = |name: &str| matches!(name, "headers" | "query") || (name == "body" && is_parsed);
    let fields = request.as_object().into_iter().flatten();
    fields.filter(|(name, _)| !is_noise(name)).map(|(name, value)| (name.as_str(), value.clone())).collect()
}

fn write_output(f: &mut Formatter<'_>, title: &str, output: &Excerpt) -> fmt::Result {
    if output.text.is_empty() {
        return Ok(());
    }
    heading(f, title)?;
    let earlier = output.text.lines().count().saturating_sub(LINES);
    match output.omitted_bytes {
        0 => omission(f, earlier as u64, "earlier line")?,
        omitted => line(f, &format!("… the end of {} bytes", output.text.len() + omitted))?,
    }
    output.text.lines().skip(earlier).try_for_each(|text| line(f, text))
}

fn write_report(f: &mut Formatter<'_>, report: &str) -> fmt::Result {
    if report.is_empty() {
        return Ok(());
    }
    heading(f, "Report")?;
    let between = report.lines().count().saturating_sub(2 * LINES);
    report.lines().take(LINES).try_for_each(|text| line(f, text))?;
    omission(f, between as u64, "more line")?;
    report.lines().skip(LINES + between).try_for_each(|text| line(f, text))
}
