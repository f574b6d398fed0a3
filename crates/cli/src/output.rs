//! Results go to stdout and everything else to stderr, redacted, and with colour only on a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use sandtest_logging::LogIgnored;
use sandtest_spec::Redactor;
use serde::Serialize;

pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Prints a line of the result. Unlike `println!`, it does not panic on a closed pipe.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(anstream::stdout(), "{}", Redactor::current().text(&text.to_string()))
}

/// Prints a result as one line of JSON.
pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    let mut value = serde_json::to_value(value)?;
    Redactor::current().json(&mut value);
    writeln!(io::stdout(), "{value}")
}

pub(crate) fn warning(message: impl Display) {
    note(format_args!("{WARNING}warning{WARNING:#}: {message}"));
}

pub(crate) fn error(message: &str) {
    // A message with a source snippet comes with its own label.
    let message = message.strip_prefix("error: ").unwrap_or(message);
    note(format_args!("{BAD}error{BAD:#}: {}", message.trim_end()));
}

/// Prints a line that is not part of the result.
pub(crate) fn note(text: impl Display) {
    // If stderr cannot be written, there is nowhere to report that.
    writeln!(anstream::stderr(), "{}", Redactor::current().text(&text.to_string())).log_ignored();
}
