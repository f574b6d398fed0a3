//! Layout helpers for the text of a failure and its trace.

use std::fmt::{self, Formatter};

use sandtest_spec::escape_controls;

use super::{FAINT, HEADING, counted};
use sandtest_spec::clip;

/// How many lines of a body or an output are shown.
pub(super) const LINES: usize = 20;
/// How many bytes of a line are shown.
pub(super) const WIDTH: usize = 400;

pub(super) fn heading(f: &mut Formatter<'_>, title: &str) -> fmt::Result {
    write!(f, "\n{HEADING}{title}:{HEADING:#}\n")
}

pub(super) fn line(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    writeln!(f, "  {}", escape_controls(&clip(text, WIDTH)))
}

pub(super) fn omission(f: &mut Formatter<'_>, count: u64, noun: &str) -> fmt::Result {
    if count == 0 { Ok(()) } else { writeln!(f, "  {FAINT}… {}{FAINT:#}", counted(count, noun)) }
}
