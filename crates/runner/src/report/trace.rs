//! What a stack did, as text.

use std::fmt::{self, Display, Formatter};

use anstyle::Style;
use sandtest_spec::escape_controls;

use super::database::on_one_line;
use super::layout::{LINES, WIDTH, heading, line, omission};
use super::{BAD, FAINT, NOTICE, database};
use crate::{Operation, Outbound, Trace};
use sandtest_spec::clip;

/// Shows log lines, SQL, changed rows, operations on other resources, outbound calls and mail; nothing if there are none.
pub struct TraceText<'a>(pub &'a Trace);

impl Display for TraceText<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Trace { logs, omitted_logs, calls, omitted_calls, mail, omitted_mail, notes, .. } = self.0;
        if !logs.is_empty() {
            heading(f, "Logs")?;
            let width = logs.iter().map(|line| line.source.len()).max().unwrap_or(0);
            for line in logs {
                let text = clip(&line.text, WIDTH);
                writeln!(f, "  {FAINT}{:width$} |{FAINT:#} {}", line.source, escape_controls(&text))?;
            }
            omission(f, *omitted_logs, "other line")?;
        }
        database::write_sql(f, self.0)?;
        database::write_rows(f, self.0)?;
        write_operations(f, self.0)?;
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
        notes.iter().try_for_each(|note| {
            write!(f, "\n{NOTICE}Note:{NOTICE:#} {}\n", escape_controls(&clip(note, WIDTH)))
        })
    }
}

fn write_operations(f: &mut Formatter<'_>, trace: &Trace) -> fmt::Result {
    for operations in trace.operations.chunk_by(|a, b| a.server == b.server) {
        heading(f, &operations[0].server)?;
        for Operation { text, outcome, failed, times, earlier, .. } in operations {
            let (style, when) = if *earlier { (FAINT, "earlier: ") } else { (Style::new(), "") };
            let times = if *times > 1 { format!("{times} × ") } else { String::new() };
            write!(f, "  {style}{when}{times}{}{style:#}", on_one_line(&clip(text, WIDTH)))?;
            if !outcome.is_empty() {
                let style = if *failed { BAD } else { FAINT };
                write!(f, " {style}→ {}{style:#}", on_one_line(&clip(outcome, WIDTH)))?;
            }
            writeln!(f)?;
        }
    }
    omission(f, trace.omitted_operations, "other operation")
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
            line(f, "To stub it, paste this under `stubs`:")?;
            stub.lines().try_for_each(|text| writeln!(f, "    {}", escape_controls(text)))?;
        }
        Ok(())
    }
}
