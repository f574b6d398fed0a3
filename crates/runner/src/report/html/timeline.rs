//! When each worker ran what.

use std::collections::BTreeMap;
use std::time::Duration;

use maud::{Markup, html};

use super::{Entry, PageData, State, extent, time};
use crate::report::counted;

/// Consecutive passed tests share a bar while together they are narrower than the timeline's width divided by
/// this.
const RESOLUTION: u32 = 250;

/// A bar for one or more results. It is named after the first failure, or else after the first result.
struct Bar<'a> {
    entry: &'a Entry,
    end: Duration,
    tests: usize,
}

pub(super) fn render(run: &PageData) -> Markup {
    let mut ran: Vec<_> =
        run.entries().filter(|it| it.state != State::Skipped || !it.worker_time.is_zero()).collect();
    ran.sort_by_key(|entry| (entry.turn.started, entry.state == State::Skipped));
    let Some(origin) = ran.first().map(|entry| entry.turn.started) else { return html! {} };
    let whole =
        ran.iter().map(|entry| entry.turn.started + entry.worker_time - origin).max().unwrap_or_default();
    let mut lanes: BTreeMap<usize, Vec<Bar<'_>>> = BTreeMap::new();
    for entry in ran {
        add(lanes.entry(entry.turn.worker).or_default(), entry, whole / RESOLUTION);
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

fn add<'a>(lane: &mut Vec<Bar<'a>>, entry: &'a Entry, min_width: Duration) {
    let end = entry.turn.started + entry.worker_time;
    let can_merge = |bar: &&mut Bar<'_>| match (&bar.entry.test.suite, &entry.test.suite) {
        (None, None) => {
            [bar.entry.state, entry.state] == [State::Passed; 2] && end - bar.entry.turn.started < min_width
        }
        (first, next) => first == next && bar.entry.turn.round == entry.turn.round,
    };
    match lane.last_mut().filter(can_merge) {
        Some(bar) => (bar.end, bar.tests) = (end, bar.tests + 1),
        None => lane.push(Bar { entry, end, tests: 1 }),
    }
}

impl Bar<'_> {
    /// Only a lane's first bar is a tab stop. The arrow keys reach the others.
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
