//! What a statement that the app ran is for, and what it has in common with others.

use squawk_lexer::TokenKind;

use super::Statement;
use super::split::{is_blank, tokens};

/// What a statement is for, ordered from the least significant to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    /// What drivers and pools send to clear a connection, often after the app has responded.
    Cleanup,
    /// Transaction control and settings.
    Control,
    Query,
}

const CLEANUP: &[&str] =
    &["close all", "deallocate", "discard", "reset all", "select pg_advisory_unlock_all ( )", "unlisten *"];
const CONTROL: &[&str] = &[
    "abort",
    "begin",
    "commit",
    "end",
    "prepare transaction",
    "release",
    "reset",
    "rollback",
    "savepoint",
    "set",
    "start",
];

impl Statement<'_> {
    pub fn purpose(&self) -> Purpose {
        let words: Vec<_> = self.tokens().take(5).map(|(_, text)| text).filter(|text| *text != ";").collect();
        let starts_with = |phrase: &str| {
            let mut words = words.iter();
            let fits =
                phrase.split(' ').all(|word| words.next().is_some_and(|it| it.eq_ignore_ascii_case(word)));
            // A `SELECT` that goes on asks for something else too.
            fits && !(phrase.starts_with("select") && words.next().is_some())
        };
        if CLEANUP.iter().copied().any(starts_with) {
            Purpose::Cleanup
        } else if CONTROL.iter().copied().any(starts_with) {
            Purpose::Control
        } else {
            Purpose::Query
        }
    }

    /// Whether it changes the setting `name` for its session.
    pub fn sets(&self, name: &str) -> bool {
        let names_it =
            self.tokens().any(|(_, text)| text.trim_matches(['\'', '"']).eq_ignore_ascii_case(name));
        names_it && (self.starts_with("set") || self.contains("set_config"))
    }
}

/// A text that is the same for statements that differ only in their values, the length of a list of values,
/// and comments.
pub(crate) fn shape(sql: &str) -> String {
    let mut shape = String::new();
    for (kind, text) in tokens(sql).filter(|(kind, _)| !is_blank(*kind)) {
        let is_value = matches!(kind, TokenKind::Literal { .. } | TokenKind::PositionalParam { .. })
            || ["null", "true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
        if is_value && shape.ends_with("- ") {
            shape.truncate(shape.len() - 2);
        }
        shape.extend([if is_value { "?" } else { text }, " "]);
        for repeat in ["? , ? ", "( ? ) , ( ? ) "] {
            if shape.ends_with(repeat) {
                shape.truncate(shape.len() - repeat.len() / 2 - 1);
            }
        }
    }
    shape
}

/// The statement on one line: each run of white space becomes one space, and `--` comments are dropped.
pub(crate) fn on_one_line(sql: &str) -> String {
    let mut line = String::new();
    for (kind, text) in tokens(sql) {
        match kind {
            TokenKind::Whitespace | TokenKind::LineComment if line.ends_with(' ') => {}
            TokenKind::Whitespace | TokenKind::LineComment => line.push(' '),
            _ => line.push_str(text),
        }
    }
    line.trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::super::statements;
    use super::*;

    #[test]
    fn only_control_and_cleanup_are_not_queries() {
        let purposes = |sql| statements(sql).map(|statement| statement.purpose()).collect::<Vec<_>>();
        let of_asyncpg = "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;";
        assert_eq!(purposes(of_asyncpg), [Purpose::Cleanup; 4]);
        assert_eq!(
            purposes("/* a */ Begin; set local a = ';';; rollback to s; reset role"),
            [Purpose::Control; 4]
        );
        let queries = "select pg_advisory_unlock_all(), 1; close c; copy t from stdin; do $$ begin end; $$";
        assert_eq!(purposes(queries), [Purpose::Query; 4]);
        assert_eq!(purposes(" ; -- ping"), []);
    }

    #[test]
    fn values_and_their_number_do_not_change_a_shape() {
        for (a, b) in [
            (
                "select a from t where b = 1 and c = 'x'",
                "select a\n from t where b = -22 and c = $1 /* id */",
            ),
            ("select 1 where a in (1)", "select 1 where a in (1, 2, null)"),
            ("insert into t values (1, 'a')", "insert into t values (1, 'a'), (2, 'b'), (3, true)"),
        ] {
            assert_eq!(shape(a), shape(b));
        }
        assert_ne!(shape("select a from t1"), shape("select a from t2"));
    }

    #[test]
    fn text_in_quotes_keeps_its_spaces() {
        assert_eq!(on_one_line("\n select 'a  b' -- why\n  from t\n"), "select 'a  b' from t");
    }
}
