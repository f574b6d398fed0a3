//! Markers and statements in scripts that are put together at random.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::tests::{queries, scripts};
use crate::sql::{self, Item, split};

/// The ways to write an up marker and a down marker, with each part as one query.
const MARKERS: &[(&str, &str)] = &[
    ("-- +goose Up\n-- +goose StatementBegin", "-- +goose StatementEnd\n-- +goose Down"),
    ("--+goose up\n--+goose statementbegin", "--+goose statementend\n--  +goose\tDOWN "),
    ("-- migrate:up", "-- migrate:down"),
    ("--migrate:up transaction:false", "-- migrate:down transaction:false"),
];

/// Whole statements, with what could be mistaken for their ends.
const STATEMENTS: &[&str] = &[
    "select 1;",
    "select ';', 'it''s', \"a;\"\"\";",
    "select e'\\';', '\\';",
    "select '-- +goose Down';",
    "do $a$ begin\nperform $$;$$; end $a$;",
    "select /* ; /* ' */ */ 'ü' -- ;\n;",
    "create rule r do (a;\nb);",
    "create function f() begin atomic select case when a then 1 end; end;",
    "begin;",
    "end;",
];

const BETWEEN: &[&str] = &["\n", "\n\n", " -- it's\n", "\n/* ; */", "\n;"];

/// Bits of SQL, markers and psql's commands.
const SCRAPS: &[&str] = &[
    "\n",
    "\r\n",
    " ",
    "--",
    "-- +goose ",
    "-- migrate:",
    "up",
    "down",
    "envsub on",
    "StatementEnd",
    "$",
    "$a$",
    "'",
    "e'",
    "\"",
    "/*",
    "*/",
    "\\",
    "\\.",
    ";",
    "(",
    ")",
    "copy t from stdin",
    "begin atomic",
    "ü",
    "\u{a0}",
    "u&",
    "1e",
];

/// Statements, and a script of them.
fn script() -> impl Strategy<Value = (Vec<&'static str>, String)> {
    vec((select(STATEMENTS), select(BETWEEN)), 0..5).prop_map(|parts| {
        let text = parts.iter().flat_map(|(statement, between)| [*statement, *between]).collect();
        (parts.into_iter().map(|(statement, _)| statement).collect(), text)
    })
}

/// Each statement with its first line.
fn statements(script: &str) -> Vec<(usize, &str)> {
    let statement = |item| match item {
        Item::Statement(statement) => Some((*statement.lines.start(), statement.text)),
        Item::Command { .. } => None,
    };
    split(script).filter_map(statement).collect()
}

proptest! {
    #[test]
    fn exactly_the_up_statements_are_sent(
        (up, down) in select(MARKERS),
        (expected, up_part) in script(),
        (_, down_part) in script(),
    ) {
        let file = format!("-- a note\n{up}\n{up_part}\n{down}\n{down_part}");
        let sent = queries(&scripts("m", &[("m/1_a.sql", &file)]).unwrap()[0].1).join("\n");
        prop_assert_eq!(Vec::from_iter(sql::statements(&sent).map(|statement| statement.text)), expected);
    }

    #[test]
    fn any_text_is_read_or_refused_at_one_of_its_lines(
        path in select(&["m/1_a.sql", "m/1_a.up.sql", "m/V1__a.sql", "m/1/up.sql", "supabase/migrations/1_a.sql"]),
        start in select(&["", "-- +goose Up\n", "-- migrate:up\n", "-- PostgreSQL database dump\n"]),
        scraps in vec(select(SCRAPS), 0..20),
    ) {
        let file = format!("{start}{}\n", scraps.concat());
        match scripts(if path.starts_with("m/") { "m" } else { "supabase/migrations" }, &[(path, &file)]) {
            Ok(scripts) => prop_assert_eq!(scripts[0].1.text.lines().count(), file.lines().count()),
            Err(refusal) => {
                let line: usize = refusal.split(':').nth(1).unwrap().parse().unwrap();
                prop_assert!((1..=file.lines().count()).contains(&line));
            }
        }
    }

    #[test]
    fn any_text_splits_into_parts_that_are_where_they_claim(scraps in vec(select(SCRAPS), 0..20)) {
        let file = scraps.concat();
        prop_assert!(split(&file).take(file.len() + 1).count() <= file.len());
        prop_assert_eq!(&sql::pieces(&file).collect::<String>(), &file);
        for (line, text) in statements(&file) {
            let offset = text.as_ptr().addr() - file.as_ptr().addr();
            prop_assert_eq!(line, file[..offset].matches('\n').count() + 1);
        }
    }
}
