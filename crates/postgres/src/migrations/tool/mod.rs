//! What each known tool sends to the server for a folder, with its default settings.
//!
//! Each module turns files into the tool's own queries. Whether they pass is then left to the server.

pub(super) mod dbmate;
pub(super) mod diesel;
pub(super) mod drizzle;
pub(super) mod flyway;
pub(super) mod golang_migrate;
pub(super) mod goose;
mod plan;
pub(super) mod prisma;
pub(super) mod sqlx;
pub(super) mod supabase;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

pub(crate) use self::plan::{Plan, Request, Sql};
use self::plan::{in_transaction, on_one_connection};
use super::Project;
use crate::Error;

/// A migration tool whose way of applying a folder we follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tool {
    Dbmate,
    Diesel,
    Drizzle,
    Flyway,
    GolangMigrate,
    Goose,
    Prisma,
    Sqlx,
    Supabase,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dbmate => "dbmate",
            Self::Diesel => "Diesel",
            Self::Drizzle => "Drizzle",
            Self::Flyway => "Flyway",
            Self::GolangMigrate => "golang-migrate",
            Self::Goose => "goose",
            Self::Prisma => "Prisma",
            Self::Sqlx => "sqlx",
            Self::Supabase => "the Supabase CLI",
        })
    }
}

impl Tool {
    pub const NO_BACKSLASH: &str = "only psql knows backslash commands: remove the line, or write it in SQL";

    /// How to mend a file that has a statement which cannot run in a transaction.
    pub fn without_transaction(self) -> &'static str {
        match self {
            Self::Dbmate => "give the statement a file of its own, under `-- migrate:up transaction:false`",
            Self::Diesel => {
                "give the statement a migration of its own, with `run_in_transaction = false` in its metadata.toml"
            }
            Self::Drizzle => {
                "Drizzle has one transaction for all files: do without the statement, or run it outside the folder"
            }
            Self::Flyway => {
                "give the statement a file of its own, or put `executeInTransaction=false` in NAME.sql.conf"
            }
            Self::GolangMigrate | Self::Prisma => "give the statement a migration of its own",
            Self::Goose => "add `-- +goose NO TRANSACTION`, and end the statement on a line of its own",
            Self::Sqlx => "give the statement a file of its own, with `-- no-transaction` as its first line",
            Self::Supabase => "make `-- pg-delta: transaction=false` the file's first line",
        }
    }

    /// How to mend a file with a statement that needs an earlier one to be committed.
    pub fn after_a_commit(self) -> &'static str {
        match self {
            Self::Drizzle => {
                "Drizzle has one transaction for all files: put `COMMIT;` and a statement breakpoint before this"
            }
            _ => "move the statement to a later migration, so that what it needs is committed first",
        }
    }

    /// Reads a file as the tool does: as UTF-8, with its line ends as they are.
    fn read(self, project: &Project, path: &Path) -> Result<String, Error> {
        let bytes = project.bytes(path)?;
        let text = project.decode(path, &bytes)?;
        let skips_mark = matches!(self, Self::Flyway | Self::Supabase);
        let is_read_whole = bytes == text.as_bytes()
            || (skips_mark && bytes.strip_prefix("\u{feff}".as_bytes()) == Some(text.as_bytes()));
        if !is_read_whole {
            let problem = format!("begins with a byte-order mark, which {self} takes for a part of the SQL");
            return Err(project.refuse_line(path, 1, problem, "save the file as UTF-8 without one"));
        }
        if matches!(self, Self::Dbmate | Self::Goose) && text.contains('\r') && !text.contains('\n') {
            let problem = format!("has lines that end in CR alone, so {self} finds no markers in it");
            return Err(project.refuse_line(path, 1, problem, "save the file with LF or CRLF"));
        }
        Ok(text)
    }

    /// The error for a file that the tool itself refuses, in its own words.
    fn says(self, project: &Project, path: &Path, line: usize, message: &str, help: &str) -> Error {
        project.refuse_line(path, line, format!("{self} says: {message}"), help)
    }
}
