//! A failure as text, short enough to read. It has colour codes, and none that came from the app.

use std::fmt::{self, Display, Formatter};

use http::StatusCode;
use sandtest_spec::harmless;
use serde_json::Value;

use super::{FAINT, HEADING, NOTICE, counted, database};
use crate::observed::clip;
use crate::{Answer, Excerpt, Failure, Items, Observed, Outbound, StepId, Trace};

/// How many lines of a body or an output are shown.
const LINES: usize = 20;
/// How many bytes of a line are shown.
pub(super) const WIDTH: usize = 400;
/// How many problems of one step are shown.
const PROBLEMS: usize = 10;
/// Headers that say nothing about why a step failed.
const DULL_HEADERS: [&str; 6] =
    ["connection", "content-length", "date", "keep-alive", "server", "transfer-encoding"];

/// Shows the problems at their lines, then what came back, the trace, and the command that repeats it.
pub struct FailureText<'a>(pub &'a Failure);

impl Display for FailureText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Failure { step, problems, observed, trace, repeat } = self.0;
        if let Some(StepId { title, number, setup, attempts }) = step {
            let kind = if *setup { "setup step" } else { "step" };
            let tries = if *attempts > 1 { format!(", tried {attempts} times") } else { String::new() };
            writeln!(f, "at {kind} {number}{tries}: {}", harmless(title))?;
        }
        for problem in problems.iter().take(PROBLEMS) {
            write!(f, "\n{}\n", problem.render().trim_end())?;
        }
        if problems.len() > PROBLEMS {
            write!(f, "\n… and {} more\n", problems.len() - PROBLEMS)?;
        }
        if let Some(observed) = observed {
            write_observed(f, observed)?;
        }
        TraceText(trace).fmt(f)?;
        match repeat {
            Some(command) => write!(f, "\n{HEADING}Repeat:{HEADING:#} {}\n", harmless(command)),
            None => Ok(()),
        }
    }
}

/// Shows log lines, SQL, changed rows, outbound calls and mail; nothing if there are none.
pub struct TraceText<'a>(pub &'a Trace);

impl Display for TraceText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Trace { logs, omitted_logs, calls, omitted_calls, mail, omitted_mail, notes, .. } = self.0;
        if !logs.is_empty() {
            heading(f, "Logs")?;
            let width = logs.iter().map(|line| line.source.len()).max().unwrap_or(0);
            for line in logs {
                let text = clip(&line.text, WIDTH);
                writeln!(f, "  {FAINT}{:width$} |{FAINT:#} {}", line.source, harmless(&text))?;
            }
            omission(f, *omitted_logs, "other line")?;
        }
        database::write_sql(f, self.0)?;
        database::write_rows(f, self.0)?;
        if !calls.is_empty() {
            heading(f, "Outbound calls")?;
            calls.iter().try_for_each(|call| OutboundText(call).fmt(f))?;
            omission(f, *omitted_calls, "other call")?;
        }
        if !mail.is_empty() {
            heading(f, "Mail")?;
            omission(f, *omitted_mail, "earlier message")?;
            for message in mail {
                line(f, &format!("to {}: {}", message.to.join(", "), message.subject))?;
            }
        }
        notes
            .iter()
            .try_for_each(|note| write!(f, "\n{NOTICE}Note:{NOTICE:#} {}\n", harmless(&clip(note, WIDTH))))
    }
}

pub(super) struct OutboundText<'a>(pub &'a Outbound);

impl Display for OutboundText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Outbound { summary, times, problem, stub_to_paste } = self.0;
        line(f, &if *times > 1 { format!("{times} × {summary}") } else { summary.clone() })?;
        // The summary ends with the problem's first line.
        for more in problem.iter().flat_map(|problem| problem.lines().skip(1)).take(2 * LINES) {
            line(f, &format!("  {more}"))?;
        }
        if let Some(stub) = stub_to_paste {
            line(f, "To answer it, paste this under `stubs`:")?;
            stub.lines().try_for_each(|text| writeln!(f, "    {}", harmless(text)))?;
        }
        Ok(())
    }
}

fn write_observed(f: &mut Formatter<'_>, observed: &Observed) -> fmt::Result {
    match observed {
        Observed::Response(answer) => write_answer(f, answer),
        Observed::Events(events) => write_events(f, events),
        Observed::Rows(rows) => write_items(f, "Rows", "row", rows),
        Observed::Calls(calls) => write_items(f, "Requests to the stub", "request", calls),
        Observed::Mail(messages) => write_items(f, "Messages", "message", messages),
        Observed::Case { report } => write_report(f, &report.text),
        Observed::Output { stdout, stderr, .. } => {
            write_output(f, "Standard output", stdout)?;
            write_output(f, "Standard error", stderr)
        }
    }
}

fn write_answer(f: &mut Formatter<'_>, answer: &Answer) -> fmt::Result {
    heading(f, "Response")?;
    let reason = StatusCode::from_u16(answer.status).ok().and_then(|status| status.canonical_reason());
    line(f, format!("{} {}", answer.status, reason.unwrap_or_default()).trim_end())?;
    for (name, value) in answer.headers.iter().filter(|(name, _)| !DULL_HEADERS.contains(&name.as_str())) {
        writeln!(f, "  {FAINT}{name}: {}{FAINT:#}", harmless(&clip(value, WIDTH)))?;
    }
    if let Some(body) = answer.body.as_ref().filter(|body| !body.text.is_empty()) {
        // Long JSON is easier to read, and to cut, with a field on each line.
        let json = serde_json::from_str::<Value>(&body.text).ok().filter(|_| body.text.len() > 100);
        let text = json.map_or_else(|| body.text.clone(), |json| format!("{json:#}"));
        text.lines().take(LINES).try_for_each(|text| line(f, text))?;
        match body.omitted_bytes {
            0 => omission(f, text.lines().count().saturating_sub(LINES) as u64, "more line")?,
            omitted => line(f, &format!("… {} bytes in all", body.text.len() + omitted))?,
        }
    }
    answer.events.as_ref().map_or(Ok(()), |events| write_events(f, events))
}

fn write_events(f: &mut Formatter<'_>, events: &Items) -> fmt::Result {
    if events.items.is_empty() {
        return Ok(());
    }
    heading(f, "Events")?;
    omission(f, events.total - events.items.len() as u64, "earlier event")?;
    events.items.iter().try_for_each(|event| {
        let [name, data] = ["event", "data"].map(|field| event[field].as_str().unwrap_or_default());
        line(f, &format!("{name}: {}", data.replace('\n', "\\n")))
    })
}

fn write_items(f: &mut Formatter<'_>, title: &str, noun: &str, list: &Items) -> fmt::Result {
    if list.items.is_empty() {
        return Ok(());
    }
    heading(f, title)?;
    for item in &list.items {
        let mut item = item.clone();
        // A request's headers and raw body would crowd out what tests usually match.
        if let (Some(fields), "request") = (item.as_object_mut(), noun) {
            let parsed = fields.contains_key("json");
            fields.retain(|name, _| {
                !matches!(name.as_str(), "headers" | "query") && (name != "body" || !parsed)
            });
        }
        line(f, &item.to_string())?;
    }
    omission(f, list.total.saturating_sub(list.items.len() as u64), &format!("more {noun}"))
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

pub(super) fn heading(f: &mut Formatter<'_>, title: &str) -> fmt::Result {
    write!(f, "\n{HEADING}{title}:{HEADING:#}\n")
}

pub(super) fn line(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    writeln!(f, "  {}", harmless(&clip(text, WIDTH)))
}

pub(super) fn omission(f: &mut Formatter<'_>, count: u64, noun: &str) -> fmt::Result {
    if count == 0 { Ok(()) } else { writeln!(f, "  {FAINT}… {}{FAINT:#}", counted(count, noun)) }
}
