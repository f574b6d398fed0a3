//! golang-migrate 4 sends each file as one query, and begins no transaction for it.

use std::path::{Path, PathBuf};

use regex::regex;

use super::{Request, Tool, on_one_connection};
use crate::Error;
use crate::migrations::{Project, Script, order};
use sandtest_resource::sql_files::name;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS schema_migrations (version bigint NOT NULL PRIMARY KEY, dirty boolean NOT NULL)";

pub fn is_up(path: &Path) -> bool {
    matches!(version(path), Some((_, true)))
}

pub fn read(project: &Project, mut files: Vec<PathBuf>) -> Result<Vec<Script>, Error> {
    order::check_unique(project, &files, "golang-migrate says: duplicate migration file", version)?;
    files.retain(|path| is_up(path));
    files.sort_by_cached_key(|path| version(path));
    on_one_connection(files.iter().map(|path| script(project, path)), [Request::ledger(LEDGER)])
}

fn script(project: &Project, path: &Path) -> Result<Script, Error> {
    let text = Tool::GolangMigrate.read(project, path)?;
    let (version, _) = version(path).unwrap_or_default();
    // The tool finds the schema of its table once, before any file can change search_path.
    let row = format!(
        "SET LOCAL search_path TO DEFAULT; TRUNCATE schema_migrations; \
         INSERT INTO schema_migrations (version, dirty) VALUES ({version}, false)"
    );
    let requests =
        vec![Request::file(0..text.len()), Request::ExpectTransaction(false), Request::ledger(row)];
    Ok(Script::for_tool(project, Tool::GolangMigrate, path, text, requests))
}

/// The file's version, and whether it goes up.
fn version(path: &Path) -> Option<(u64, bool)> {
    let name = name(path);
    let (_, [version, direction]) = regex!(r"^([0-9]+)_.*\.(down|up)\.").captures(&name)?.extract();
    Some((version.parse().ok()?, direction == "up"))
}
