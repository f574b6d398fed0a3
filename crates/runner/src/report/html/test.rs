//! One result: its problems and its steps.

use maud::{Markup, html};

use super::{State, extent, time, trace};
use crate::{Failure, Observed, Outcome, Problem, StepId, StepRecord, TestResult, Trace};

/// How many problems of one step are shown.
const MAX_PROBLEMS: usize = 20;

#[derive(Clone, Copy)]
pub(super) struct RenderOptions<'a> {
    pub anchor: &'a str,
    pub is_open: bool,
    pub with_traces: bool,
}

pub(super) fn mark(state: State) -> Markup {
    html! { span class={ "mark " (state.word()) } role="img" aria-label=(state.word()) {} }
}

pub(super) fn render(result: &TestResult, options: RenderOptions<'_>) -> Markup {
    let TestResult { test, turn, duration, outcome, steps, .. } = result;
    let state = State::of(outcome);
    let detail = match outcome {
        Outcome::Passed => String::new(),
        Outcome::Skipped { reason } => reason.clone(),
        Outcome::Failed(_) if test.suite.is_some() => test.group(),
        Outcome::Failed(_) => format!("{}:{}", test.file, test.line),
    };
    let row = html! {
        (mark(state))
        span .name { (test.name) }
        span .remark { (detail) }
        @if turn.round > 1 { span .chip { "round " (turn.round) } }
        @if state != State::Skipped { span .time { (time(*duration)) } }
    };
    html! {
        @match outcome {
            Outcome::Failed(failure) => details .test.card id=(options.anchor) open[options.is_open] {
                summary { (row) }
                (self::failure(result, failure, options.with_traces))
            },
            _ if options.with_traces && !steps.is_empty() => details .test id=(options.anchor) {
                summary { (row) }
                // With scripts enabled, a browser keeps `noscript` as plain text, which the script parses on
                // demand.
                noscript { div .steps { @for record in steps { (passed_step(result, record)) } } }
            },
            _ => div .test id=(options.anchor) { div .summary tabindex="-1" { (row) } },
        }
    }
}

fn failure(result: &TestResult, failure: &Failure, with_traces: bool) -> Markup {
    // The report shows each earlier step in full.
    let Failure { step, problems, observed, trace, earlier: _, repeat } = failure;
    let is_last = |record: &&StepRecord| {
        step.as_ref().is_some_and(|last| (last.setup, last.number) == (record.step.setup, record.step.number))
    };
    let (last, earlier): (Vec<_>, Vec<_>) = result.steps.iter().partition(is_last);
    html! {
        div .problems {
            @for problem in problems.iter().take(MAX_PROBLEMS) { (self::problem(problem)) }
            (trace::omission(problems.len().saturating_sub(MAX_PROBLEMS) as u64, "more problem"))
        }
        @if with_traces {
            div .steps {
                @for record in earlier { (passed_step(result, record)) }
                @if let Some(step) = step {
                    @let timing = last.first().copied();
                    (Step { id: step, state: State::Failed, timing, observed, trace }.render(result))
                } @else {
                    (trace::panels(observed.as_ref(), trace))
                }
            }
        }
        @if let Some(command) = repeat {
            p .repeat { span { "Repeat" } code { (command) } button type="button" hidden data-scripted { "Copy" } }
        }
    }
}

fn problem(problem: &Problem) -> Markup {
    let snippet = problem.snippet();
    html! {
        div .problem {
            p { (problem.message) }
            @if !snippet.is_empty() {
                pre .source {
                    @for line in &snippet {
                        @match line.split_once('|') {
                            Some((gutter, marks)) if gutter.trim().is_empty() => { (gutter) b { (marks) } },
                            Some((gutter, code)) => { span { (gutter) } (code) },
                            None => span { (line) },
                        }
                        "\n"
                    }
                }
                p .place { (problem.file) ":" (problem.line) ":" (problem.column) }
            }
            @for help in &problem.help { p .help { (with_code(help)) } }
        }
    }
}

/// Renders the parts of a message that are between backticks as code.
fn with_code(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn passed_step(result: &TestResult, record: &StepRecord) -> Markup {
    let StepRecord { step, observed, trace, .. } = record;
    Step { id: step, state: State::Passed, timing: Some(record), observed, trace }.render(result)
}

struct Step<'a> {
    id: &'a StepId,
    state: State,
    timing: Option<&'a StepRecord>,
    observed: &'a Option<Observed>,
    trace: &'a Trace,
}

impl Step<'_> {
    fn render(&self, result: &TestResult) -> Markup {
        let StepId { title, number, setup, attempts } = self.id;
        html! {
            details class={ "step " (self.state.word()) } open[self.state == State::Failed] {
                summary {
                    span .number { @if *setup { "setup " } (number) }
                    code .name { (title) }
                    span .chips {
                        @if *attempts > 1 { span .chip { (attempts) " tries" } }
                        (trace::chips(self.observed.as_ref(), self.trace))
                    }
                    @if let Some(StepRecord { started, duration, .. }) = self.timing {
                        span .track { i style=(extent(*started, *duration, result.duration)) {} }
                        span .time { (time(*duration)) }
                    }
                }
                (trace::panels(self.observed.as_ref(), self.trace))
            }
        }
    }
}
