//! What a step got back, and what the stack did meanwhile.

use std::time::Duration;

use maud::{Markup, html};
use serde_json::Value;

use super::time;
use crate::report::counted;
use crate::{
    Change, Excerpt, HttpResponse, Items, Observed, Operation, Outbound, RowChanges, Statement, Trace,
};
use sandtest_spec::clip;

/// A statement that ran at least this often is highlighted, because that suggests an N+1 query.
const REPEAT_WARNING: u64 = 5;
/// How many bytes of a header are shown.
const HEADER_BYTES: usize = 1000;

/// The short labels that summarise a folded step.
pub(super) fn chips(observed: Option<&Observed>, trace: &Trace) -> Markup {
    let rows = trace.rows.iter().map(|changes| changes.count).sum::<u64>() + trace.omitted_rows;
    let calls = trace.calls.iter().map(|call| call.times).sum::<u64>() + trace.omitted_calls;
    let operations = trace.operations.iter().map(|it| it.times).sum::<u64>() + trace.omitted_operations;
    let mail = trace.mail.len() as u64 + trace.omitted_mail;
    let chip = |count, text: String, is_bad| html! { @if count > 0 { span .chip.failed[is_bad] { (text) } } };
    let queries = trace.queries.unwrap_or_default();
    let noun = if queries == 1 { "query" } else { "queries" };
    html! {
        (chip(queries, format!("{queries} {noun}"), trace.sql.iter().any(|it| it.error.is_some())))
        (chip(rows, format!("{} changed", counted(rows, "row")), false))
        (chip(operations, counted(operations, "operation"), trace.operations.iter().any(|it| it.failed)))
        (chip(calls, counted(calls, "call"), trace.calls.iter().any(|call| call.problem.is_some())))
        (chip(mail, counted(mail, "message"), false))
        @if let Some(Observed::Response(response)) = observed {
            span .chip.failed[response.status >= 500] { (response.status) }
        }
    }
}

pub(super) fn panels(observed: Option<&Observed>, trace: &Trace) -> Markup {
    let width = trace.logs.iter().map(|line| line.source.chars().count()).max().unwrap_or(0);
    html! {
        dl .panels {
            @if let Some(observed) = observed { (self::observed(observed)) }
            (panel("SQL", html! {
                @for statement in &trace.sql { (self::statement(statement)) }
                (omission(trace.omitted_sql, "other statement"))
            }))
            (panel("Changed rows", html! {
                @for changes in &trace.rows { (rows(changes)) }
                (omission(trace.omitted_rows, "other row"))
            }))
            @for operations in trace.operations.chunk_by(|a, b| a.server == b.server) {
                (panel(&operations[0].server, html! { @for it in operations { (operation(it)) } }))
            }
            (panel("Other servers", omission(trace.omitted_operations, "other operation")))
            (panel("Outbound calls", html! {
                @for call in &trace.calls { (outbound(call)) }
                (omission(trace.omitted_calls, "other call"))
            }))
            (panel("Mail", html! {
                (omission(trace.omitted_mail, "earlier message"))
                @for message in &trace.mail { pre { span { "to " (message.to.join(", ")) ": " } (message.subject) } }
            }))
            (panel("Logs", html! {
                @for line in &trace.logs {
                    pre .log style={ "--source:" (width) } { span { (line.source) } (line.text) }
                }
                (omission(trace.omitted_logs, "other line"))
            }))
            (panel("Notes", html! { @for note in &trace.notes { p .quiet { (note) } } }))
        }
    }
}

fn panel(title: &str, content: Markup) -> Markup {
    html! { @if !content.0.is_empty() { dt { (title) } dd { (content) } } }
}

pub(super) fn omission(count: u64, noun: &str) -> Markup {
    html! { @if count > 0 { p .quiet { "… " (counted(count, noun)) } } }
}

fn observed(observed: &Observed) -> Markup {
    match observed {
        Observed::Response(response) => response_panels(response),
        Observed::Events(list) => panel("Events", events(list)),
        Observed::Rows(list) => panel("Rows", items(list, "more row")),
        Observed::Reply { value } => panel("Reply", html! { pre { (value) } }),
        Observed::Calls(list) => panel("Requests", items(list, "more request")),
        Observed::Mail(list) => panel("Messages", items(list, "more message")),
        Observed::Logs { text } => panel("Written", excerpt(&text.text, text)),
        Observed::Case { report } => panel("Report", excerpt(&report.text, report)),
        Observed::Output { exit, stdout, stderr } => html! {
            (panel("Exit code", html! { @if let Some(code) = exit { pre { (code) } } }))
            (panel("Output", excerpt(&stdout.text, stdout)))
            (panel("Error output", excerpt(&stderr.text, stderr)))
        },
    }
}

fn response_panels(response: &HttpResponse) -> Markup {
    let head = html! {
        details .headers {
            summary { b { (response.status_line()) } " " span { (response.url) } }
            pre {
                @for (name, value) in &response.headers {
                    span { (name) ": " } (clip(value, HEADER_BYTES)) "\n"
                }
            }
        }
        @if let Some(body) = &response.body { (excerpt(&body.readable(), body)) }
    };
    html! {
        (panel("Response", head))
        @if let Some(list) = &response.events { (panel("Events", events(list))) }
    }
}

fn excerpt(text: &str, of: &Excerpt) -> Markup {
    html! {
        @if !text.is_empty() { pre .block { (text.trim_end()) } }
        (omission(of.omitted_bytes as u64, "more byte"))
    }
}

fn events(list: &Items) -> Markup {
    html! {
        (omission(list.total.saturating_sub(list.items.len() as u64), "earlier event"))
        @for event in &list.items {
            @let (name, data) = crate::observed::event_text(event);
            pre { span { (name) ": " } (data) }
        }
    }
}

fn items(list: &Items, noun: &str) -> Markup {
    html! {
        @for item in &list.items {
            pre .row {
                @match item {
                    Value::Object(fields) => @for (name, value) in fields { span { (name) " " } (value) "  " },
                    other => (other),
                }
            }
        }
        @if list.total == 0 { p .quiet { "none" } }
        (omission(list.total.saturating_sub(list.items.len() as u64), noun))
    }
}

fn statement(statement: &Statement) -> Markup {
    let Statement { sql, params, times, duration_ms, running, error, counted, connection } = statement;
    let duration = duration_ms.and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
    html! {
        div .statement.quiet[!counted] {
            pre {
                @if *times > 1 { span .chip.skipped[*times >= REPEAT_WARNING] { (times) " ×" } " " }
                @if let Some(number) = connection { span .chip { "connection " (number) } " " }
                (sql)
                @if *times > 1 && !params.is_empty() { span { "  first:" } }
                @for (value, number) in params.iter().zip(1..) {
                    span { "  $" (number) " = " @if let Some(text) = value { "'" (text) "'" } @else { "null" } }
                }
                @if let Some(error) = error {
                    "\n" b .failed { (error.code) ": " (error.message) }
                    @if let Some(detail) = &error.detail { "\n" span { (detail) } }
                }
            }
            span .time { @if *running { "running" } @else if let Some(duration) = duration { (time(duration)) } }
        }
    }
}

fn operation(Operation { text, outcome, failed, times, earlier, .. }: &Operation) -> Markup {
    html! {
        pre .quiet[*earlier] {
            @if *earlier { span { "earlier: " } }
            @if *times > 1 { span .chip.skipped[*times >= REPEAT_WARNING] { (times) " ×" } " " }
            (text)
            @if *failed { " → " b .failed { (outcome) } } @else if !outcome.is_empty() { span { " → " (outcome) } }
        }
    }
}

fn rows(changes: &RowChanges) -> Markup {
    let (class, verb) = match changes.change {
        Change::Inserted => ("passed", "inserted"),
        Change::Updated => ("skipped", "updated"),
        Change::Deleted => ("failed", "deleted"),
    };
    let at_least = if changes.count_is_partial { "at least " } else { "" };
    html! {
        pre {
            span class={ "chip " (class) } { (at_least) (changes.count) " " (verb) } " " b { (changes.table) }
            @if let Some(cause) = &changes.cause { span { " by " (cause) } }
        }
        @for row in &changes.rows {
            pre .row {
                @for (column, value) in &row.values {
                    span { (column) " " }
                    @if let Some(before) = row.before.get(column) { del { (before) } " → " }
                    (value) "  "
                }
                @if row.is_cut { "…" }
            }
        }
        (omission(changes.count.saturating_sub(changes.rows.len() as u64), "more row"))
    }
}

pub(super) fn outbound(call: &Outbound) -> Markup {
    let Outbound { summary, times, problem, stub_to_paste } = call;
    html! {
        pre {
            @if *times > 1 { span .chip { (times) " ×" } " " }
            @if let Some(problem) = problem {
                b .failed { (summary) }
                // The summary ends with the problem's first line.
                @for line in problem.lines().skip(1) { "\n" (line) }
            } @else { (summary) }
        }
        @if let Some(stub) = stub_to_paste {
            p .quiet { "To stub it, paste this under " code { "stubs" } ":" }
            pre .block { (stub.trim_end()) }
        }
    }
}
