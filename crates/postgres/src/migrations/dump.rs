//! Makes the output of `pg_dump` and `pg_dumpall` load into the app's database, on a server that has its
//! own roles already.

use std::collections::BTreeSet;
use std::path::Path;

use super::Project;
use crate::Error;
use crate::client::ADMIN;
use crate::sql::{self, Statement, literal};

const HEADERS: [&str; 2] = ["-- PostgreSQL database dump", "-- PostgreSQL database cluster dump"];

pub(super) fn is_dump(text: &str) -> bool {
    text.lines().take(20).any(|line| HEADERS.contains(&line.trim_end()))
}

/// Follows one dump from its first statement to its last.
pub(super) struct Dump<'a> {
    project: &'a Project,
    path: &'a Path,
    creates_database: bool,
    /// The roles that it names or creates.
    pub roles: BTreeSet<String>,
}

impl<'a> Dump<'a> {
    pub fn new(project: &'a Project, path: &'a Path) -> Self {
        Self { project, path, creates_database: false, roles: BTreeSet::new() }
    }

    /// The text that replaces a statement, or `None` to keep it.
    pub fn statement(&mut self, statement: &Statement) -> Result<Option<String>, Error> {
        self.roles.extend(statement.roles());
        let line = *statement.lines.start();
        Ok(if statement.starts_with("create database") {
            if std::mem::replace(&mut self.creates_database, true) {
                return Err(self.several_databases(line));
            }
            Some(String::new())
        } else if statement.starts_with_any(&["drop database", "drop role"]) {
            Some(String::new())
        } else if statement.starts_with("drop") || is_clean_up(statement) {
            Some(if_it_exists(statement))
        } else if statement.starts_with_any(&["create role", "alter role"]) {
            self.role_statement(statement)
        } else if statement.starts_with("grant") && !statement.contains("on") {
            Some(membership(statement))
        } else {
            in_our_database(statement)
        })
    }

    /// The text that replaces a `\connect`, or `None` to keep it.
    pub fn connect(&self, line: usize, arguments: &str) -> Result<Option<String>, Error> {
        // A whole `pg_dumpall` begins with this database.
        if arguments == "template1" {
            return Err(self.several_databases(line));
        }
        // The dump connects again so that the database's settings apply, and so must we.
        Ok(self.creates_database.then(|| r"\connect".to_owned()))
    }

    fn several_databases(&self, line: usize) -> Error {
        let help =
            "list the output of `pg_dumpall --roles-only`, and then that of `pg_dump` for the app's database";
        self.project.refuse_line(self.path, line, "is a dump of several databases", help)
    }

    fn role_statement(&mut self, statement: &Statement) -> Option<String> {
        let mut tokens = statement.tokens().skip(2);
        let role = sql::name(tokens.next()?).filter(|role| role != "all")?;
        let next = tokens.next()?.1;
        let is_creation = statement.starts_with("create");
        if is_creation && next != ";" {
            return None;
        }
        self.roles.insert(role.clone());
        if is_creation || role == ADMIN {
            Some(String::new())
        } else if !["in", "reset", "set"].iter().any(|word| next.eq_ignore_ascii_case(word)) {
            // The app's own role keeps the password and the rights that it connects with.
            let (text, role) = (literal(statement.text), literal(&role));
            Some(format!(r"SELECT {text} WHERE session_user <> {role} \gexec \\"))
        } else {
            in_our_database(statement)
        }
    }
}

/// Whether it is one of the `ALTER` statements with which `--clean` drops a part of a table.
fn is_clean_up(statement: &Statement) -> bool {
    statement.starts_with("alter table")
        && (statement.contains("drop constraint") || statement.contains("drop default"))
}

/// `--clean` drops what a new database does not have, and counts on psql going on after the error.
fn if_it_exists(statement: &Statement) -> String {
    let block = format!(
        "BEGIN EXECUTE {}; EXCEPTION WHEN invalid_schema_name OR undefined_table OR undefined_column \
         OR undefined_function OR undefined_object THEN NULL; END",
        literal(statement.text)
    );
    format!("DO {};", literal(&block))
}

/// Since Postgres 16 the grantor of a role must be its administrator or the cluster's first superuser, which
/// is ours here. That version also began to dump `INHERIT TRUE`, which earlier servers cannot read.
fn membership(statement: &Statement) -> String {
    let grantor = statement.tokens().find(|(_, word)| *word == "GRANTED");
    let end = grantor.map_or(statement.text.len(), |(_, word)| sql::range_in(statement.text, word).start);
    let new = statement.text[..end].trim_end_matches([' ', ';']);
    let old = new.trim_end_matches(" WITH INHERIT TRUE").trim_end_matches(", INHERIT TRUE");
    let (new, old) = (literal(new), literal(old));
    format!(r"SELECT CASE WHEN :SERVER_VERSION_NUM < 160000 THEN {old} ELSE {new} END \gexec \\")
}

/// The statement with the app's database in place of the one that it names, if it names one.
fn in_our_database(statement: &Statement) -> Option<String> {
    if !statement.starts_with_any(&["alter database", "alter role", "comment", "grant", "revoke", "security"])
    {
        return None;
    }
    let words = Vec::from_iter(statement.tokens().map(|(_, word)| word));
    let found = words.windows(3).find(|run| matches!(run, ["ALTER" | "IN" | "ON", "DATABASE", _]))?;
    let mut text = statement.text.to_owned();
    text.replace_range(sql::range_in(statement.text, found[2]), ":\"DBNAME\"");
    Some(text)
}
