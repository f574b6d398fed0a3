//! The statements that have set a connection up, such as `SET`, `LISTEN` and `BEGIN`.

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use squawk_lexer::{TokenKind, tokenize};

#[derive(Debug, Default)]
pub(super) struct Setup {
    /// Those that last as long as the connection, each at the place of its last run.
    session: IndexSet<String>,
    /// Those of the open transaction, and whether each outlasts a commit.
    transaction: Vec<(String, bool)>,
    /// The `Parse` message of each prepared statement, by its name.
    pub prepared: IndexMap<Bytes, Bytes>,
}

impl Setup {
    /// Notes the statements in `sql`, which have succeeded.
    pub fn add(&mut self, sql: &str) {
        for (statement, words) in statements(sql) {
            match words.each_ref().map(String::as_str) {
                ["rollback", "to" | "work" | "transaction", _]
                    if statement.to_lowercase().contains("to ") =>
                {
                    self.transaction.push((statement.into(), false));
                }
                ["rollback" | "abort", ..] => self.end_transaction(false),
                ["commit" | "end", ..] => self.end_transaction(true),
                ["begin" | "start" | "savepoint" | "release", ..]
                | ["set", "local" | "transaction" | "constraints", _] => {
                    self.transaction.push((statement.into(), false));
                }
                ["set" | "reset" | "listen" | "unlisten" | "prepare", ..]
                | ["select", "set_config", _]
                | ["select", "pg_catalog", "set_config"] => self.transaction.push((statement.into(), true)),
                ["discard", "all", _] => *self = Self::default(),
                ["deallocate", "prepare", name] | ["deallocate", name, _] => self.deallocate(name),
                _ => {}
            }
        }
    }

    fn deallocate(&mut self, name: &str) {
        let is_gone = |other: &[u8]| name == "all" || other.eq_ignore_ascii_case(name.as_bytes());
        self.prepared.retain(|other, _| !is_gone(other));
        self.session.retain(|sql| {
            !statements(sql).any(|(_, [verb, other, _])| verb == "prepare" && is_gone(other.as_bytes()))
        });
    }

    pub fn end_transaction(&mut self, has_committed: bool) {
        for (statement, outlasts_commit) in std::mem::take(&mut self.transaction) {
            if has_committed && outlasts_commit {
                self.session.shift_remove(&statement);
                self.session.insert(statement);
            }
        }
    }

    pub fn session(&self) -> impl Iterator<Item = &str> {
        self.session.iter().map(String::as_str)
    }

    pub fn transaction(&self) -> impl Iterator<Item = &str> {
        self.transaction.iter().map(|(statement, _)| statement.as_str())
    }

    pub fn len(&self) -> usize {
        self.session.len() + self.transaction.len() + self.prepared.len()
    }

    pub fn listens(&self) -> bool {
        self.session().any(|sql| statements(sql).any(|(_, [verb, ..])| verb == "listen"))
    }
}

/// Each statement in `sql`, with its first three words in lower case.
fn statements(sql: &str) -> impl Iterator<Item = (&str, [String; 3])> {
    let (mut tokens, mut position) = (tokenize(sql), 0);
    std::iter::from_fn(move || {
        let (start, mut words, mut count) = (position, <[String; 3]>::default(), 0);
        for token in tokens.by_ref() {
            let text = &sql[position..position + token.len as usize];
            position += text.len();
            match token.kind {
                TokenKind::Semi => break,
                TokenKind::Ident | TokenKind::QuotedIdent { .. } if count < words.len() => {
                    words[count] = text.trim_matches('"').to_lowercase();
                    count += 1;
                }
                _ => {}
            }
        }
        (position > start).then(|| (sql[start..position].trim().trim_end_matches(';'), words))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(scripts: &[&str]) -> (Vec<String>, Vec<String>) {
        let mut setup = Setup::default();
        scripts.iter().for_each(|sql| setup.add(sql));
        (setup.session().map(Into::into).collect(), setup.transaction().map(Into::into).collect())
    }

    #[test]
    fn only_committed_settings_outlast_their_transaction() {
        let (session, open) = after(&[
            "BEGIN; SET a.b = ';'; insert into t values (1); SET LOCAL a.c = 1; COMMIT",
            "begin; set a.d = 1; rollback",
            "BEGIN; SAVEPOINT s; ROLLBACK TO SAVEPOINT s; delete from t",
        ]);
        assert_eq!(session, ["SET a.b = ';'"]);
        assert_eq!(open, ["BEGIN", "SAVEPOINT s", "ROLLBACK TO SAVEPOINT s"]);
    }

    #[test]
    fn what_has_been_dropped_or_repeated_is_not_kept_twice() {
        let (session, _) = after(&[
            "LISTEN a; RESET ALL; PREPARE p AS select 1; PREPARE q AS select 2; COMMIT",
            "/* pool */ DEALLOCATE \"p\"; LISTEN a; COMMIT",
        ]);
        assert_eq!(session, ["RESET ALL", "PREPARE q AS select 2", "LISTEN a"]);
        assert_eq!(after(&["SET a.b = 1; COMMIT", "DISCARD ALL"]), (vec![], vec![]));
    }
}
