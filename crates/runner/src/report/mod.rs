//! Renderings of a run's events: for people, for programs and for CI servers.

mod database;
mod failure;
mod github;
mod html;
mod junit;
mod layout;
mod terminal;
mod trace;

use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};

pub use self::failure::FailureText;
pub use self::github::Annotations;
pub use self::html::Html;
pub use self::junit::Junit;
pub use self::terminal::Terminal;
pub use self::trace::TraceText;
use crate::Event;

const GOOD: Style = AnsiColor::Green.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();
const NOTICE: Style = AnsiColor::Yellow.on_default();
pub(crate) const HEADING: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();

/// Receives the events of one run, in order.
pub trait Report: Send {
    /// Receives the next event. The report is complete after [`Event::Summary`].
    fn event(&mut self, event: &Event) -> io::Result<()>;
}

/// Keeps the events, for a front end that replies once the run is over.
impl Report for Vec<Event> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.push(event.clone());
        Ok(())
    }
}

/// Feeds several reports. One that fails does not keep the event from the others.
impl Report for Vec<Box<dyn Report>> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let results: Vec<_> = self.iter_mut().map(|report| report.event(event)).collect();
        results.into_iter().collect()
    }
}

/// Writes each event as a line of JSON.
pub struct JsonLines<W>(pub W);

impl<W: Write + Send> Report for JsonLines<W> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.0.write_all((escape_for_logs(&serde_json::to_string(event)?) + "\n").as_bytes())?;
        self.0.flush()
    }
}

/// Escapes control characters and `##` in `json`, so that neither a terminal nor a CI server's log reads a
/// command in it.
fn escape_for_logs(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c.is_control() || (c == '#' && escaped.ends_with('#')) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Formats a duration as in test files: `200ms`, `1.5s`.
pub fn duration(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        millis if millis % 1000 < 100 => format!("{}s", millis / 1000),
        millis => format!("{}.{}s", millis / 1000, millis % 1000 / 100),
    }
}

/// `1 event`, `2 events`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
