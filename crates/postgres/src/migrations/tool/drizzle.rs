//! drizzle-orm applies all files in one transaction, with one query for each part between two breakpoints.

use std::path::{Path, PathBuf};

use regex::regex;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{Request, Tool, on_one_connection};
use crate::Error;
use crate::migrations::{Project, Script};
use crate::sql::{self, literal};
use sandtest_resource::sql_files::name;

pub const BREAKPOINT: &str = "--> statement-breakpoint";

/// Reads the layout of the versions before 1, which a journal lists.
pub fn read_journal(project: &Project, folder: &Path, journal: &Path) -> Result<Vec<Script>, Error> {
    #[derive(Deserialize)]
    struct Journal {
        entries: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        tag: String,
        when: i64,
    }
    let Journal { entries } = serde_json::from_str(&project.text(journal)?)
        .map_err(|error| project.refuse(journal, error.to_string(), "correct Drizzle's journal"))?;
    let scripts = entries.iter().map(|Entry { tag, when }| {
        script(project, &folder.join(format!("{tag}.sql")), "created_at", &when.to_string())
    });
    in_one_transaction(scripts, "")
}

/// Reads the layout of version 1, whose subfolders begin with their time.
pub fn read_subfolders(project: &Project, files: &[PathBuf]) -> Result<Vec<Script>, Error> {
    let scripts = files.iter().map(|path| {
        let folder = path.parent().unwrap_or(path);
        let name = name(folder);
        let Some(time) =
            regex!(r"^([0-9]{4})([0-9]{2})([0-9]{2})([0-9]{2})([0-9]{2})([0-9]{1,2})").captures(&name)
        else {
            let problem = "Drizzle says: invalid input syntax for type bigint: \"NaN\"";
            return Err(project.refuse(
                folder,
                problem,
                "begin its name with a time, as in `20250131120000_name`",
            ));
        };
        let (_, [year, month, day, hour, minute, second]) = time.extract();
        // An interval carries over as JavaScript's `Date.UTC` does, so a 13th month is no error.
        let values = format!(
            "1000 * extract(epoch FROM timestamp '2000-01-01' + make_interval({year} - 2000, {month} - 1, 0, \
             {day} - 1, {hour}, {minute}, {second})), {}",
            literal(&name)
        );
        script(project, path, "created_at, name", &values)
    });
    in_one_transaction(scripts, ", name text, applied_at timestamptz DEFAULT now()")
}

/// `columns` and `values` are those of the file's row in the ledger, besides its hash.
fn script(project: &Project, path: &Path, columns: &str, values: &str) -> Result<Script, Error> {
    let text = Tool::Drizzle.read(project, path)?;
    let mut requests =
        Vec::from_iter(text.split(BREAKPOINT).map(|part| Request::file(sql::range_in(&text, part))));
    let hash = hex::encode(Sha256::digest(&text));
    requests.push(Request::ledger(format!(
        "INSERT INTO drizzle.__drizzle_migrations (hash, {columns}) VALUES ('{hash}', {values})"
    )));
    Ok(Script::for_tool(project, Tool::Drizzle, path, text, requests))
}

fn in_one_transaction(
    scripts: impl Iterator<Item = Result<Script, Error>>,
    more_columns: &str,
) -> Result<Vec<Script>, Error> {
    let ledger = format!(
        "CREATE SCHEMA IF NOT EXISTS drizzle; CREATE TABLE IF NOT EXISTS drizzle.__drizzle_migrations \
         (id serial PRIMARY KEY, hash text NOT NULL, created_at bigint{more_columns})"
    );
    let mut scripts = on_one_connection(scripts, [Request::ledger(ledger), Request::own("BEGIN")])?;
    if let Some(Script { plan: Some(plan), .. }) = scripts.last_mut() {
        plan.requests.push(Request::own("COMMIT"));
    }
    Ok(scripts)
}
