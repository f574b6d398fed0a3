//! Markers and statements in scripts that are put together at random.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::markers::up_part;
use crate::sql::{Item, split};

/// The ways to write an up marker and a down marker.
const MARKERS: &[(&str, &str)] = &[
    ("-- +goose Up", "-- +goose Down"),
    ("--+goose up", "\t--  +GOOSE\tDOWN "),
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
    fn exactly_the_up_statements_are_applied_and_keep_their_lines(
        (up, down) in select(MARKERS),
        parts in vec((any::<bool>(), script()), 1..4),
    ) {
        let (mut file, mut expected) = ("-- a note\n".to_owned(), Vec::new());
        for (is_up, (statements, text)) in &parts {
            file.extend([if *is_up { up } else { down }, "\n", text, "\n"]);
            expected.extend(statements.iter().filter(|_| *is_up).copied());
        }
        let Ok(part) = up_part(file.clone()) else {
            prop_assert!(parts.iter().all(|(is_up, _)| !is_up));
            return Ok(());
        };
        let (applied, all) = (statements(&part.text), statements(&file));
        prop_assert_eq!(Vec::from_iter(applied.iter().map(|(_, text)| *text)), expected);
        prop_assert!(applied.iter().all(|statement| all.contains(statement)));
        prop_assert_eq!(part.transaction, Some(!up.ends_with("false")));
    }

    #[test]
    fn any_text_keeps_its_lines_or_is_refused_at_one(scraps in vec(select(SCRAPS), 0..20)) {
        let file = scraps.concat() + "\n";
        match up_part(file.clone()) {
            Ok(part) => {
                prop_assert_eq!(part.text.lines().count(), file.lines().count());
                let is_kept_or_blanked = |(new, old)| new == old || ["", ";"].contains(&new);
                prop_assert!(part.text.lines().zip(file.lines()).all(is_kept_or_blanked));
            }
            Err(refusal) => prop_assert!((1..=file.lines().count()).contains(&refusal.line)),
        }
    }

    #[test]
    fn any_text_splits_into_parts_that_are_where_they_claim(scraps in vec(select(SCRAPS), 0..20)) {
        let file = scraps.concat();
        prop_assert!(split(&file).take(file.len() + 1).count() <= file.len());
        for (line, text) in statements(&file) {
            let offset = text.as_ptr().addr() - file.as_ptr().addr();
            prop_assert_eq!(line, file[..offset].matches('\n').count() + 1);
        }
    }
}
