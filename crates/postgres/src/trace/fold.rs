//! Folds statements that differ only in their values, so that an N+1 query stands out.

use indexmap::IndexMap;
use squawk_lexer::{LiteralKind, TokenKind};

use super::journal::{Entries, Entry};
use super::{Statement, Tally, Trace, Uncounted, VALUE_BYTES, uncounted};
use crate::sql::{Purpose, on_one_line, shape, tokens};

impl Entries {
    /// The totals, unless statements may be missing from them unnoticed.
    pub fn trusted_tally(&self) -> Result<Tally, Uncounted> {
        self.silenced_by.map_or_else(|| Ok(self.tally.clone()), |setting| Err(uncounted::silenced(setting)))
    }

    /// A trace, without rows, of the statements since the totals were `start`.
    pub fn trace(&self, start: &Tally, by_connection: bool) -> Trace {
        let (entries, dropped) = self.since(start.entries);
        let count = self.trusted_tally().and_then(|tally| tally.since(start));
        let mut trace = Trace {
            is_sql: true,
            omitted_statements: dropped,
            queries: count
                .as_ref()
                .ok()
                .filter(|count| count.start() == count.end())
                .map(|count| *count.end()),
            notes: count.err().map(|why| format!("statements may be missing: {why}")).into_iter().collect(),
            ..Trace::default()
        };
        if by_connection {
            trace.interleave(
                entries.flat_map(|entry| fold([entry].into_iter()).pop().map(|it| (entry.pid.into(), it))),
            );
        } else {
            trace.set_statements(fold(entries));
        }
        trace
    }
}

fn fold<'a>(entries: impl Iterator<Item = &'a Entry>) -> Vec<Statement> {
    let mut folded = IndexMap::new();
    for entry in entries.filter(|entry| entry.purpose != Purpose::Cleanup || entry.error.is_some()) {
        let key = (shape(&entry.sql), entry.error.as_ref().map(|error| &error.code), entry.running);
        let statement = folded.entry(key).or_insert_with(|| Statement {
            sql: on_one_line(&entry.sql),
            params: parameters(&entry.parameters),
            times: 0,
            duration_ms: None,
            running: entry.running,
            error: entry.error.clone(),
            counted: entry.purpose == Purpose::Query,
            connection: None,
        });
        statement.times += 1;
        if let Some(ms) = entry.duration_ms {
            let total = statement.duration_ms.get_or_insert(0.0);
            *total = ((*total + ms) * 1e3).round() / 1e3;
        }
    }
    folded.into_values().collect()
}

/// Reads `$1 = 'it''s', $2 = NULL`.
fn parameters(logged: &str) -> Vec<Option<String>> {
    let value = |(kind, text): (TokenKind, &str)| match kind {
        TokenKind::Ident if text == "NULL" => Some(None),
        TokenKind::Literal { kind: LiteralKind::Str { terminated } } => {
            let value = text[1..text.len() - usize::from(terminated)].replace("''", "'");
            // Postgres cuts between characters, and then adds dots.
            let cut = value.strip_suffix("...").filter(|kept| kept.len() + 4 > VALUE_BYTES);
            Some(Some(cut.map(|kept| format!("{kept}…")).unwrap_or(value)))
        }
        _ => None,
    };
    tokens(logged).filter_map(value).collect()
}
