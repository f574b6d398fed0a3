//! sqlx sends each file as one query.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha384};

use super::{Request, Tool, in_transaction, on_one_connection};
use crate::Error;
use crate::migrations::{Project, Script, order};
use crate::sql::literal;
use sandtest_resource::sql_files::name;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS _sqlx_migrations (
    version bigint PRIMARY KEY, description text NOT NULL, installed_on timestamptz NOT NULL DEFAULT now(),
    success boolean NOT NULL, checksum bytea NOT NULL, execution_time bigint NOT NULL)";

pub fn read(project: &Project, mut files: Vec<PathBuf>) -> Result<Vec<Script>, Error> {
    files.retain(|path| name(path).split_once('_').is_some_and(|(_, rest)| rest.ends_with(".sql")));
    if let Some(path) = files.iter().find(|path| version(path).is_none()) {
        let problem = "sqlx says: error parsing migration filename; expected integer version prefix";
        return Err(project.refuse(
            path,
            problem,
            "name it like `01_name.sql`, or move it out of the folder",
        ));
    }
    files.retain(|path| !name(path).ends_with(".down.sql"));
    files.sort_by_cached_key(|path| version(path));
    let tool_error = "sqlx says: duplicate key value violates unique constraint \"_sqlx_migrations_pkey\"";
    order::check_unique(project, &files, tool_error, version)?;
    on_one_connection(files.iter().map(|path| script(project, path)), [Request::ledger(LEDGER)])
}

fn script(project: &Project, path: &Path) -> Result<Script, Error> {
    let text = Tool::Sqlx.read(project, path)?;
    let name = name(path);
    let suffix = if name.ends_with(".up.sql") { ".up.sql" } else { ".sql" };
    let description = name.split_once('_').unwrap_or_default().1.trim_end_matches(suffix).replace('_', " ");
    let row = format!(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
         VALUES ({}, {}, true, decode('{}', 'hex'), 0)",
        version(path).unwrap_or_default(),
        literal(&description),
        hex::encode(Sha384::digest(&text)),
    );
    let requests = vec![Request::file(0..text.len()), Request::ledger(row)];
    let requests = in_transaction(!text.starts_with("-- no-transaction"), requests);
    Ok(Script::for_tool(project, Tool::Sqlx, path, text, requests))
}

fn version(path: &Path) -> Option<i64> {
    name(path).split_once('_')?.0.parse().ok()
}
