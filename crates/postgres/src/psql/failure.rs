//! Turns what `psql` printed into a file, a line, a SQLSTATE and a remedy.

use std::fmt;

use sandtest_spec::config::Preset;

use crate::migrations::Tool;
use crate::sql::{self, Item};

/// A migration or seed that Postgres refused.
#[derive(Debug, PartialEq, Eq)]
pub struct ScriptFailure {
    /// The file, relative to the configuration's folder.
    pub file: String,
    /// The line that the server pointed at, or else the statement's first. A failure at the
    /// commit has none.
    pub line: Option<usize>,
    /// That line's text.
    pub source_line: String,
    /// Missing if the error is psql's own.
    pub sqlstate: Option<String>,
    /// Postgres's message.
    pub message: String,
    /// Its `DETAIL`, `HINT` and `CONTEXT`.
    pub details: Vec<String>,
    /// What to do next.
    pub help: &'static str,
}

impl std::error::Error for ScriptFailure {}

impl fmt::Display for ScriptFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", self.message)?;
        if let Some(code) = &self.sqlstate {
            write!(f, " (SQLSTATE {code})")?;
        }
        if let Some(line) = self.line {
            write!(f, "\n  {line} | {}", self.source_line)?;
        }
        self.details.iter().try_for_each(|detail| write!(f, "\n  {detail}"))?;
        write!(f, "\n  help: {}", self.help)
    }
}

/// An error as `psql` prints it under `VERBOSITY=verbose`.
#[derive(Debug, PartialEq)]
pub(crate) struct ErrorReport<'a> {
    /// The file, and the line on which the statement ends.
    pub place: Option<(&'a str, usize)>,
    pub sqlstate: Option<&'a str>,
    pub message: &'a str,
    /// The lines that follow.
    pub fields: &'a [String],
}

const MAX_LINE_CHARACTERS: usize = 200;

impl<'a> ErrorReport<'a> {
    /// Finds the last error in `psql`'s output.
    pub fn find(output: &'a [String]) -> Option<Self> {
        let parse = |index: usize, marker: &str| {
            let (before, text) = output[index].split_once(marker)?;
            let place = match before.strip_prefix("psql:").map(str::trim_end) {
                Some(place) => place.strip_suffix(':').and_then(|place| place.rsplit_once(':')),
                None if before.is_empty() => None,
                None => return None,
            };
            let place = place.and_then(|(file, line)| Some((file, line.parse().ok()?)));
            let coded = text.split_once(": ").filter(|(code, _)| marker != "error: " && code.len() == 5);
            let (sqlstate, message) = coded.map_or((None, text), |(code, message)| (Some(code), message));
            Some(Self { place, sqlstate, message, fields: &output[index + 1..] })
        };
        let last = |marker| (0..output.len()).rev().find_map(|index| parse(index, marker));
        ["ERROR:  ", "FATAL:  ", "error: "].into_iter().find_map(last)
    }

    /// Describes this error as a failure in `file`, whose text is `script`.
    pub fn explain(&self, file: String, script: &str, preset: Option<Preset>) -> ScriptFailure {
        let line = self.place.map(|(_, end)| self.line(script, end));
        self.failure(file, script, line, self.remedy(preset, None))
    }

    pub fn failure(
        &self,
        file: String,
        script: &str,
        line: Option<usize>,
        help: &'static str,
    ) -> ScriptFailure {
        let source_line = line.and_then(|line| script.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
        let is_detail =
            |line: &&String| ["DETAIL:", "HINT:", "CONTEXT:"].iter().any(|field| line.starts_with(field));
        ScriptFailure {
            file,
            line,
            source_line: shorten(source_line.trim()),
            sqlstate: self.sqlstate.map(str::to_owned),
            message: self.message.into(),
            details: self.fields.iter().filter(is_detail).map(|detail| shorten(detail)).collect(),
            help,
        }
    }

    /// Narrows the statement that psql had read at line `end` down to the line at fault.
    fn line(&self, script: &str, end: usize) -> usize {
        let statements = sql::split(script).filter_map(|item| match item {
            Item::Statement(statement) if self.sqlstate.is_some() => Some(statement.lines),
            _ => None,
        });
        let Some(lines) = statements.take_while(|lines| *lines.start() <= end).last() else { return end };
        if *lines.end() < end {
            // The rows of a COPY: `COPY notes, line 2, column id: "x"`.
            let row = self
                .fields
                .iter()
                .find_map(|field| field.strip_prefix("CONTEXT:  COPY ")?.split_once(", line "));
            let row = row.and_then(|(_, rest)| rest.split([',', ':']).next()?.parse::<usize>().ok());
            return row.map_or(*lines.start(), |row| end.min(lines.end() + row));
        }
        // The number in `LINE 2: excerpt` leaves out empty lines, so it is only a lower bound.
        let excerpt = self.fields.iter().find_map(|field| field.strip_prefix("LINE ")?.split_once(": "));
        let found = excerpt.and_then(|(number, excerpt)| {
            let excerpt = excerpt.trim_matches('.').trim();
            let candidates = script.lines().zip(1..).take(*lines.end()).skip(lines.start() - 1);
            let mut candidates = candidates.skip(number.parse::<usize>().ok()?.saturating_sub(1));
            candidates.find(|(text, _)| text.replace('\t', " ").contains(excerpt))
        });
        found.map_or(*lines.start(), |(_, line)| line)
    }

    /// Advice for this error. `tool` is the migration tool that was emulated, if the file did not go through
    /// `psql`.
    pub fn remedy(&self, preset: Option<Preset>, tool: Option<Tool>) -> &'static str {
        let says = |words: &[&str]| words.iter().any(|word| self.message.contains(word));
        let supabase = [
            "\"auth",
            "\"storage",
            "\"extensions\"",
            "\"anon\"",
            "\"authenticated\"",
            "\"service_role\"",
            "\"supabase_",
        ];
        match self.sqlstate.unwrap_or_default() {
            "3F000" | "42P01" | "42704" if preset.is_none() && says(&supabase) => {
                "this belongs to Supabase: add `preset = \"supabase\"` under [postgres]"
            }
            "0A000" | "42704" if says(&["ICU", "-x-icu"]) => {
                "this build lacks ICU: set `version` under [postgres] to 17 or later, or install Postgres on the host"
            }
            "0A000" | "58P01" if says(&["extension"]) => "add its name to `extensions` under [postgres]",
            "42704" if says(&["transaction_timeout"]) => "set `version` under [postgres] to 17 or later",
            "3F000" if says(&["no schema has been selected"]) => {
                "this file or an earlier one empties search_path, as pg_dump does: end that with `RESET search_path;`"
            }
            "42704" if says(&["role \""]) => {
                "create the role in a file of your own, and list that first in `migrations`"
            }
            "42704" | "42883" => {
                "if it comes from an extension, put CREATE EXTENSION before this; else create it in an earlier file"
            }
            "42P01" | "3F000" => "create it in an earlier file; files go in the order of their names",
            "42P06" | "42P07" | "42710" | "42723" | "23505" => {
                "an earlier file, the preset or the app has made it already; only one of them may"
            }
            "25001" | "2D000" => tool
                .map_or("move the statement out of the file's BEGIN and COMMIT", Tool::without_transaction),
            "55P04" | "55006" => tool.map_or("put a COMMIT before the statement", Tool::after_a_commit),
            "25P01" => "put BEGIN before the statements that belong together, and COMMIT after them",
            "42601" if tool.is_some() && says(&["\"\\\""]) => Tool::NO_BACKSLASH,
            "42601" if tool == Some(Tool::Goose) && says(&["unterminated", "end of input"]) => {
                "goose cuts after each line that ends in `;`: put the statement between `-- +goose StatementBegin` \
                 and `-- +goose StatementEnd`"
            }
            "42601" if says(&["\u{a0}"]) => "replace the no-break space here with an ordinary one",
            "42601" => "correct the syntax, or set `version` under [postgres] if it is a newer Postgres's",
            _ => "correct the file and run again; nothing of this attempt is kept",
        }
    }
}

fn shorten(line: &str) -> String {
    match line.char_indices().nth(MAX_LINE_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn explain(script: &str, output: &str) -> String {
        let output: Vec<_> = output.lines().map(str::to_owned).collect();
        ErrorReport::find(&output).unwrap().explain("a.sql".into(), script, None).to_string()
    }

    #[test]
    fn the_line_is_the_one_that_the_server_points_at() {
        let script = "select 1;\n-- why\ncreate table t (\n\n\tid uuid default auth.uid()\n);";
        let output = "psql:a.sql:1: NOTICE:  00000: an ERROR:  in a notice\n\
                      psql:a:b.sql:6: ERROR:  3F000: schema \"auth\" does not exist\n\
                      LINE 2:  id uuid default auth.uid()\n        ^\nLOCATION:  LookupExplicitNamespace";
        assert_eq!(
            explain(script, output),
            "a.sql:5: schema \"auth\" does not exist (SQLSTATE 3F000)\n  5 | id uuid default auth.uid()\n  \
             help: this belongs to Supabase: add `preset = \"supabase\"` under [postgres]"
        );
    }

    #[test]
    fn a_bad_row_of_a_copy_is_found() {
        let output = "psql:a.sql:5: ERROR:  22P02: invalid input\nCONTEXT:  COPY t, line 2, column id: \"x\"";
        assert!(explain("copy t from stdin;\n1\nx\n3\n\\.\n", output).starts_with("a.sql:3: invalid input"));
    }

    #[test]
    fn errors_of_psql_and_of_the_commit_have_less() {
        let own = explain("select 1;\n\\nope", "psql:a.sql:2: error: invalid command \\nope");
        assert!(own.starts_with("a.sql:2: invalid command \\nope\n  2 | \\nope"), "{own}");
        let commit = explain("", "ERROR:  23503: violates foreign key\nDETAIL:  Key (a)=(1)");
        assert!(
            commit.starts_with("a.sql: violates foreign key (SQLSTATE 23503)\n  DETAIL:  Key"),
            "{commit}"
        );
    }
}
