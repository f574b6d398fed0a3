//! When each worker ran what.

use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};

use super::{Entry, Record, State, extent, time};
use crate::report::counted;

/// Passed tests that are narrower than this part of the width share a bar.
const FINEST: u32 = 250;

/// One or more results, which it names by the first failure or else by the first.
struct Bar<'a> {
    entry: &'a Entry,
    end: Duration,
    tests: usize,
}

pub(super) fn render(run: &Record) -> Markup {
    let mut ran: Vec<_> =
        run.entries().filter(|it| it.state != State::Skipped || !it.held.is_zero()).collect();
    ran.sort_by_key(|entry| (entry.turn.started, entry.state == State::Skipped));
    let Some(origin) = ran.first().map(|entry| entry.turn.started) else { return html! {} };
    let whole = ran.iter().map(|entry| entry.turn.started + entry.held - origin).max().unwrap_or_default();
    let mut lanes: BTreeMap<usize, Vec<Bar<'_>>> = BTreeMap::new();
    for entry in ran {
        add(lanes.entry(entry.turn.worker).or_default(), entry, whole / FINEST);
    }
    html! {
        section #timeline {
            h2 { "Timeline" small { "starts " (time(origin)) " into the run" } }
            div .card {
                @for (worker, bars) in lanes {
                    div .lane role="group" aria-label={ "Worker " (worker) } {
                        span { "Worker " (worker) }
                        div { @for (index, bar) in bars.iter().enumerate() { (bar.render(index == 0, origin, whole)) } }
                    }
                }
                div .lane.axis aria-hidden="true" {
                    span {}
                    div {
                        @for tick in ticks(whole) {
                            span style=(extent(tick, Duration::ZERO, whole)) { (label(tick)) }
                        }
                    }
                }
            }
        }
    }
}

fn add<'a>(lane: &mut Vec<Bar<'a>>, entry: &'a Entry, finest: Duration) {
    let end = entry.turn.started + entry.held;
    let takes_it = |bar: &&mut Bar<'_>| match (&bar.entry.test.suite, &entry.test.suite) {
        (None, None) => {
            [bar.entry.state, entry.state] == [State::Passed; 2] && end - bar.entry.turn.started < finest
        }
        (first, next) => first == next && bar.entry.turn.round == entry.turn.round,
    };
    match lane.last_mut().filter(takes_it) {
        Some(bar) => (bar.end, bar.tests) = (end, bar.tests + 1),
        None => lane.push(Bar { entry, end, tests: 1 }),
    }
}

impl Bar<'_> {
    /// Tab stops once in each lane, and the arrow keys go on from there.
    fn render(&self, is_first: bool, origin: Duration, whole: Duration) -> Markup {
        let Entry { anchor, test, turn, state, .. } = self.entry;
        let name = match (&test.suite, self.tests) {
            (Some(_), _) => test.group(),
            (None, 1) => test.name.clone(),
            (None, tests) => format!("{} and {}", test.name, counted(tests - 1, "more test")),
        };
        let length = self.end - turn.started;
        html! {
            a class=(state.word()) href={ "#" (anchor) } tabindex=(if is_first { 0 } else { -1 })
                title={ (name) ": " (state.word()) ", " (time(length)) }
                style=(extent(turn.started - origin, length, whole)) {
                @if length > whole / 16 { span { (name) } }
            }
        }
    }
}

/// Up to eight round times, none so near the end that its label would not fit.
fn ticks(whole: Duration) -> impl Iterator<Item = Duration> {
    let mut steps =
        (0..12).flat_map(|power| [1, 2, 5].map(|digit| Duration::from_millis(digit * 10_u64.pow(power))));
    let step = steps.find(|step| *step * 8 >= whole).unwrap_or(whole);
    (0..8).map(move |count| step * count).take_while(move |tick| *tick <= whole.mul_f64(0.94))
}

fn label(tick: Duration) -> String {
    match tick.as_millis() {
        0 => "0".to_owned(),
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{} s", tick.as_secs_f64()),
    }
}
