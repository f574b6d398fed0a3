//! The Supabase CLI 3 sends a file's statements in one pipeline, but for those that it knows must run alone.

use std::mem;
use std::path::{Path, PathBuf};

use regex::regex;

use super::{Request, Sql, Tool, on_one_connection};
use crate::Error;
use crate::migrations::{Project, Script, order};
use crate::sql::{self, Statement, literal};
use sandtest_resource::sql_files::name;

const LEDGER: &str = "CREATE SCHEMA IF NOT EXISTS supabase_migrations;
    CREATE TABLE IF NOT EXISTS supabase_migrations.schema_migrations
    (version text NOT NULL PRIMARY KEY, statements text[], name text)";

const NO_TRANSACTION: &str = "-- pg-delta: transaction=false";

/// `files` are in the order of their names.
pub fn read(project: &Project, mut files: Vec<PathBuf>) -> Result<Vec<Script>, Error> {
    // Old releases of Supabase's CLI wrote a first file that later ones skip.
    let is_legacy = |path: &PathBuf| {
        name(path).strip_suffix("_init.sql").is_some_and(|time| time.len() == 14 && time < "20211209000000")
    };
    if files.first().is_some_and(is_legacy) {
        files.remove(0);
    }
    let version = |path: &Path| Some(version_and_name(path)?.0);
    files.retain(|path| version(path).is_some());
    files.sort_by_cached_key(|path| version(path));
    let tool_error =
        "the Supabase CLI says: duplicate key value violates unique constraint \"schema_migrations_pkey\"";
    order::check_unique(project, &files, tool_error, version)?;
    on_one_connection(files.iter().map(|path| script(project, path)), [Request::ledger(LEDGER)])
}

fn script(project: &Project, path: &Path) -> Result<Script, Error> {
    let text = Tool::Supabase.read(project, path)?;
    let pieces = sql::pieces(&text).map(|piece| piece.trim_end_matches(';').trim());
    let pieces = Vec::from_iter(pieces.filter(|piece| !piece.is_empty()));
    let has = |piece, test: fn(&Statement) -> bool| sql::statements(piece).next().as_ref().is_some_and(test);
    let is_pipelined = text.lines().next() != Some(NO_TRANSACTION)
        && !pieces.iter().any(|piece| has(piece, controls_transaction));

    let (mut requests, mut pipeline) = (vec![Request::own("RESET ALL")], Vec::new());
    for piece in &pieces {
        let sql = Sql::File(sql::range_in(&text, piece));
        if is_pipelined && !has(piece, runs_alone) {
            pipeline.push(sql);
            continue;
        }
        if !pipeline.is_empty() {
            requests.push(Request::Pipeline(mem::take(&mut pipeline)));
        }
        requests.push(Request::Query(sql));
    }
    let (version, name) = version_and_name(path).unwrap_or_default();
    pipeline.push(Sql::Ledger(format!(
        "INSERT INTO supabase_migrations.schema_migrations (version, name, statements) \
         VALUES ('{version}', {}, ARRAY[{}]::text[])",
        literal(&name),
        Vec::from_iter(pieces.into_iter().map(literal)).join(", ")
    )));
    requests.push(Request::Pipeline(pipeline));
    Ok(Script::for_tool(project, Tool::Supabase, path, text, requests))
}

fn runs_alone(statement: &Statement) -> bool {
    const ALONE: &[&str] = &[
        "alter system",
        "cluster",
        "create index concurrently",
        "create unique index concurrently",
        "drop index concurrently",
        "vacuum",
    ];
    statement.starts_with_any(ALONE)
        || (statement.starts_with("reindex") && statement.contains("concurrently"))
}

fn controls_transaction(statement: &Statement) -> bool {
    statement.starts_with_any(&[
        "abort",
        "begin",
        "commit",
        "end",
        "prepare transaction",
        "start transaction",
    ]) || (statement.starts_with("rollback") && !statement.contains("to"))
}

fn version_and_name(path: &Path) -> Option<(String, String)> {
    let name = name(path);
    let (_, [version, name]) = regex!(r"^([0-9]+)_(.*)\.sql$").captures(&name)?.extract();
    Some((version.into(), name.into()))
}
