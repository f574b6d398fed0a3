//! Prisma Migrate begins no transaction. It sends a file as one query, or since 7.4 statement by statement.

use std::path::{Path, PathBuf};

use regex::regex;
use sha2::{Digest, Sha256};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use super::{Request, Tool, on_one_connection};
use crate::Error;
use crate::migrations::{Project, Script};
use crate::sql::{self, literal};
use sandtest_resource::sql_files::name;

pub const LOCK_FILE: &str = "migration_lock.toml";

/// A longer statement is taken to be data and counts as parsed, since its syntax tree could overflow the stack.
const MAX_TOKENS: usize = 4_000;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS _prisma_migrations (
    id varchar(36) PRIMARY KEY NOT NULL, checksum varchar(64) NOT NULL, finished_at timestamptz,
    migration_name varchar(255) NOT NULL, logs text, rolled_back_at timestamptz,
    started_at timestamptz NOT NULL DEFAULT now(), applied_steps_count integer NOT NULL DEFAULT 0)";

pub fn read(project: &Project, folder: &Path, files: &[PathBuf]) -> Result<Vec<Script>, Error> {
    let lock = folder.join(LOCK_FILE);
    let is_for_another = regex!(r#"(?m)^provider *= *"(?:mysql|sqlite|mssql|sqlserver|cockroachdb)""#);
    if lock.exists() && is_for_another.is_match(&project.text(&lock)?) {
        let problem = "Prisma says: P3019, the provider `postgresql` does not match the one in this file";
        return Err(project.refuse(
            &lock,
            problem,
            "name a folder of migrations that were made for Postgres",
        ));
    }
    let mut scripts = project.subfolders(folder)?.into_iter().map(|folder| folder.join("migration.sql"));
    if let Some(missing) = scripts.find(|path| !path.exists()) {
        let problem = "Prisma says: P3015, could not find the migration file";
        return Err(project.refuse(&missing, problem, "restore the file, or delete its folder"));
    }
    let splits = version(project, folder).is_none_or(|version| version >= (7, 4));
    on_one_connection(files.iter().map(|path| script(project, path, splits)), [Request::ledger(LEDGER)])
}

fn script(project: &Project, path: &Path, splits: bool) -> Result<Script, Error> {
    let text = Tool::Prisma.read(project, path)?;
    let mut requests = if splits && is_parsed(&text) {
        sql::pieces(&text).map(|piece| Request::file(sql::range_in(&text, piece))).collect()
    } else {
        vec![Request::file(0..text.len())]
    };
    requests.push(Request::ledger(format!(
        "INSERT INTO _prisma_migrations (id, checksum, finished_at, migration_name, applied_steps_count) \
         VALUES (gen_random_uuid(), '{}', now(), {}, 1)",
        hex::encode(Sha256::digest(&text)),
        literal(&name(path.parent().unwrap_or(path))),
    )));
    Ok(Script::for_tool(project, Tool::Prisma, path, text, requests))
}

/// Prisma sends a file whole if this parser, at this version, does not know one of its statements.
fn is_parsed(text: &str) -> bool {
    sql::statements(text).all(|statement| {
        statement.tokens().nth(MAX_TOKENS).is_some()
            || Parser::parse_sql(&PostgreSqlDialect {}, statement.text).is_ok()
    })
}

/// The major and minor version that is installed or locked, or else the newest that `package.json` allows.
fn version(project: &Project, folder: &Path) -> Option<(u32, u32)> {
    let clues = [
        ("node_modules/prisma/package.json", regex!(r#""version": *"([0-9]+)\.([0-9]+)"#)),
        ("package-lock.json", regex!(r#""node_modules/prisma": *\{\s*"version": *"([0-9]+)\.([0-9]+)"#)),
        ("pnpm-lock.yaml", regex!(r"(?m)^ +/?prisma@([0-9]+)\.([0-9]+)")),
        ("yarn.lock", regex!(r#"(?m)^"?prisma@.*\s+version:? "?([0-9]+)\.([0-9]+)"#)),
        ("package.json", regex!(r#""prisma": *"[~=]?([0-9]+)\.([0-9]+)"#)),
        ("package.json", regex!(r#""prisma": *"\^?([0-9]+)()"#)),
    ];
    clues.into_iter().find_map(|(manifest, pattern)| {
        project.manifests(folder, manifest).find_map(|text| {
            let (_, [major, minor]) = pattern.captures(&text)?.extract();
            Some((major.parse().ok()?, minor.parse().unwrap_or(u32::MAX)))
        })
    })
}
