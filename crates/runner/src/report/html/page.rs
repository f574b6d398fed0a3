//! The page as a whole.

use indexmap::IndexMap;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Entry, PageData, Section, State, time, timeline, trace};
use crate::report::counted;
use crate::{Coverage, Event, Summary, Verdict};

pub(super) fn render(run: &PageData, summary: &Summary) -> Markup {
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let policy =
        format!("default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{nonce}'");
    let (state, headline) = headline(summary);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="generator" content={ "sandtest " (env!("CARGO_PKG_VERSION")) };
                title { (headline) " · " (run.title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                (navigation(run, summary))
                main {
                    header {
                        h1 { (super::test::mark(state)) (headline) }
                        (totals(summary))
                    }
                    @for notice in &run.notices { (self::notice(notice)) }
                    (timeline::render(run))
                    (failures(&run.failures))
                    @if let Some(coverage) = &summary.openapi { (self::coverage(coverage)) }
                    (others(&run.others))
                    p #no-match .quiet role="status" hidden { "No test matches the filter." }
                }
                footer hidden data-scripted {
                    span { kbd { "/" } " filter" }
                    span { kbd { "j" } kbd { "k" } " next and previous test" }
                    span { kbd { "Enter" } " fold and unfold" }
                    span { kbd { "←" } kbd { "→" } " along the timeline" }
                }
                script nonce=(nonce) { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

fn headline(summary: &Summary) -> (State, String) {
    let ran = counted(summary.passed + summary.failed, "test");
    match summary.verdict {
        Verdict::Passed => (State::Passed, format!("{ran} passed")),
        Verdict::Failed => (State::Failed, format!("{} of {ran} failed", summary.failed)),
        Verdict::Invalid => (State::Failed, "The run was not started".to_owned()),
        Verdict::Broken => (State::Failed, "The run broke off".to_owned()),
        Verdict::Empty => (State::Skipped, "No test ran".to_owned()),
        Verdict::Interrupted => (State::Skipped, "The run was interrupted".to_owned()),
    }
}

fn navigation(run: &PageData, summary: &Summary) -> Markup {
    html! {
        nav { div {
            span .brand { b { "sandtest" } span { (run.title) } }
            @if !run.failures.entries.is_empty() { a href="#failures" { "Failures" } }
            @if summary.openapi.is_some() { a href="#openapi" { "OpenAPI" } }
            @if !run.others.entries.is_empty() { a href="#others" { (others_title(&run.others)) } }
            input #filter type="search" placeholder="Filter tests" aria-label="Filter tests" hidden data-scripted;
        } }
    }
}

fn totals(summary: &Summary) -> Markup {
    let Summary { failed, passed, skipped, not_run, duration, .. } = *summary;
    let counts = [("failed", failed), ("passed", passed), ("skipped", skipped), ("not run", not_run)];
    html! {
        dl .totals {
            @for (label, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                div class=(label.replace(' ', "-")) { dt { (label) } dd { (count) } }
            }
            div { dt { "in all" } dd { (time(duration)) } }
        }
    }
}

fn notice(event: &Event) -> Markup {
    let plain =
        |class, label, text: &str| html! { aside class=(class) { b { (label) } pre { (text.trim_end()) } } };
    match event {
        Event::Error { message } => plain("failed", "Error", message.trim_start_matches("error: ")),
        Event::Warning { message } => plain("skipped", "Warning", message),
        Event::Unanswered(call) => {
            html! { aside .skipped { b { "No response" } div { (trace::outbound(call)) } } }
        }
        Event::StackLost { worker, reason, .. } => {
            plain("skipped", "Stack lost", &format!("worker {worker}: {reason}"))
        }
        Event::Shuffled { seed } => plain("", "Shuffled", &format!("--shuffle {seed}")),
        Event::Recorded { file } => plain("", "Recorded", &file.to_string_lossy()),
        Event::Kept { name } => plain("", "Still up", &format!("--name {name}")),
        _ => html! {},
    }
}

fn failures(section: &Section) -> Markup {
    html! {
        @if !section.entries.is_empty() {
            section #failures data-tests {
                h2 { "Failures" small { (section.entries.len()) } }
                (missing_traces_note(section))
                @for entry in &section.entries { (entry.markup) }
            }
        }
    }
}

fn others_title(section: &Section) -> &'static str {
    match [State::Passed, State::Skipped]
        .map(|state| section.entries.iter().any(|entry| entry.state == state))
    {
        [true, true] => "Passed and skipped",
        [true, false] => "Passed",
        [false, _] => "Skipped",
    }
}

fn others(section: &Section) -> Markup {
    /// A browser skips the layout of each batch of rows that is out of sight.
    const BATCH: usize = 50;
    let mut groups: IndexMap<_, Vec<&Entry>> = IndexMap::new();
    for entry in &section.entries {
        groups.entry((entry.test.suite.is_some(), entry.test.group())).or_default().push(entry);
    }
    groups.sort_keys();
    groups.values_mut().for_each(|entries| entries.sort_by_key(|entry| (entry.test.line, entry.turn.round)));
    html! {
        @if !groups.is_empty() {
            section #others data-tests {
                h2 { (others_title(section)) small { (section.entries.len()) } }
                (missing_traces_note(section))
                @for ((_, name), entries) in groups {
                    div .card data-tests data-group=(name) {
                        h3 { (name) small { (counted(entries.len(), "test")) } }
                        @for batch in entries.chunks(BATCH) {
                            div .batch data-tests style={ "--rows:" (batch.len()) } {
                                @for entry in batch { (entry.markup) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn missing_traces_note(section: &Section) -> Markup {
    html! {
        @if section.without_traces > 0 {
            p .quiet {
                "To keep this page quick, the last " (section.without_traces) " to finish have no traces."
            }
        }
    }
}

fn coverage(coverage: &Coverage) -> Markup {
    let list = |title, operations: &[String]| {
        html! {
            @if !operations.is_empty() {
                h3 { (title) small { (operations.len()) } }
                ul .operations {
                    @for (method, path) in operations.iter().filter_map(|operation| operation.split_once(' ')) {
                        li { b { (method) } " " span { (path) } }
                    }
                }
            }
        }
    };
    html! {
        section #openapi {
            h2 { "OpenAPI" }
            div .card {
                p .share {
                    span { b { (coverage.touched()) " of " (counted(coverage.operations, "operation")) } " touched" }
                    @let percent = 100 * coverage.touched() / coverage.operations;
                    span .track { i style={ "--at:0%;--long:" (percent) "%" } {} }
                }
                (list("Untouched", &coverage.untouched))
                (list("Undocumented, so not checked", &coverage.undocumented))
            }
        }
    }
}
