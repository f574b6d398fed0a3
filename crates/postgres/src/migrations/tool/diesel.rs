//! Diesel 2 sends each `up.sql` as one query.

use std::path::Path;

use serde::Deserialize;

use super::{Request, Tool, in_transaction, on_one_connection};
use crate::Error;
use crate::migrations::{Project, Script, order};
use crate::sql::{self, literal};
use sandtest_resource::sql_files::name;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS __diesel_schema_migrations
    (version varchar(50) PRIMARY KEY NOT NULL, run_on timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP)";

pub fn read(project: &Project, folder: &Path) -> Result<Vec<Script>, Error> {
    let mut folders = project.subfolders(folder)?;
    folders.sort_by_cached_key(|folder| version(folder));
    order::check_unique(project, &folders, "Diesel would apply only one of them", |path| {
        Some(version(path))
    })?;
    let preparation = [Request::own("SET TIME ZONE 'UTC'"), Request::ledger(LEDGER)];
    on_one_connection(folders.iter().map(|folder| script(project, folder)), preparation)
}

fn script(project: &Project, folder: &Path) -> Result<Script, Error> {
    let path = folder.join("up.sql");
    if !path.exists() {
        let help = "give it an up.sql, or remove it";
        return Err(project.refuse(folder, "Diesel says: Invalid migration directory", help));
    }
    let text = Tool::Diesel.read(project, &path)?;
    if sql::statements(&text).next().is_none() {
        let message =
            if text.is_empty() { "Attempted to run an empty migration" } else { "Received an empty query" };
        return Err(Tool::Diesel.says(
            project,
            &path,
            1,
            message,
            "give it a statement, or remove the migration",
        ));
    }
    let row =
        format!("INSERT INTO __diesel_schema_migrations (version) VALUES ({})", literal(&version(folder)));
    let requests = vec![Request::file(0..text.len()), Request::ledger(row)];
    let requests = in_transaction(runs_in_transaction(project, folder)?, requests);
    Ok(Script::for_tool(project, Tool::Diesel, &path, text, requests))
}

fn runs_in_transaction(project: &Project, folder: &Path) -> Result<bool, Error> {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default)]
        run_in_transaction: bool,
    }
    let path = folder.join("metadata.toml");
    if !path.exists() {
        return Ok(true);
    }
    // Diesel ignores metadata that it cannot parse.
    Ok(toml::from_str(&project.text(&path)?)
        .map_or(true, |Metadata { run_in_transaction }| run_in_transaction))
}

fn version(folder: &Path) -> String {
    name(folder).split('_').next().unwrap_or_default().replace('-', "")
}
