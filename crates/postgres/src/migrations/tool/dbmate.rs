//! dbmate 2 sends each up block as one query.

use std::path::{Path, PathBuf};

use regex::regex;

use super::{Request, Tool, in_transaction, on_one_connection};
use crate::Error;
use crate::migrations::{Project, Script, order};
use sandtest_resource::sql_files::name;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS schema_migrations (version varchar PRIMARY KEY)";

/// `files` are in the order of their names, which is dbmate's.
pub fn read_folder(project: &Project, mut files: Vec<PathBuf>) -> Result<Vec<Script>, Error> {
    files.retain(|path| version(path).is_some());
    read(project, &files)
}

pub fn read(project: &Project, files: &[PathBuf]) -> Result<Vec<Script>, Error> {
    let tool_error = "dbmate says: duplicate key value violates unique constraint \"schema_migrations_pkey\"";
    order::check_unique(project, files, tool_error, version)?;
    on_one_connection(files.iter().map(|path| script(project, path)), [Request::ledger(LEDGER)])
}

fn script(project: &Project, path: &Path) -> Result<Script, Error> {
    let text = Tool::Dbmate.read(project, path)?;
    let refuse = |offset: usize, message: &str, help: &str| {
        Tool::Dbmate.says(project, path, text[..offset].matches('\n').count() + 1, message, help)
    };
    let ups = regex!(r"(?m)^--[[:space:]]*migrate:up(?:$|[[:space:]])").find_iter(&text);
    let mut starts = Vec::from_iter(ups.map(|marker| marker.start()));
    let Some(&first) = starts.first() else {
        let message = "each migration must define an up block with '-- migrate:up'";
        return Err(refuse(0, message, "begin the file with that marker, in lower case and not indented"));
    };
    let is_sql = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with("--");
    if let Some(line) = text[..first].lines().find(is_sql) {
        let message = "it does not support statements preceding the '-- migrate:up' block";
        return Err(refuse(crate::sql::range_in(&text, line).start, message, "move this below the marker"));
    }
    starts.push(text.len());
    let mut requests = Vec::new();
    for (&start, &end) in starts.iter().zip(&starts[1..]) {
        let section = &text[start..end];
        let mut downs = regex!(r"(?m)^--[[:space:]]*migrate:down(?:$|[[:space:]])").find_iter(section);
        let Some(down) = downs.next() else {
            let message = "each migration must define a down block with '-- migrate:down'";
            return Err(refuse(
                start,
                message,
                "add that marker after the up block; its own block may be empty",
            ));
        };
        if let Some(second) = downs.next() {
            let message = "every '-- migrate:down' must be preceded by a '-- migrate:up'";
            return Err(refuse(start + second.start(), message, "remove this marker"));
        }
        let mut options = section.lines().next().unwrap_or_default().split_whitespace();
        let transaction =
            options.rfind(|option| option.starts_with("transaction:")) != Some("transaction:false");
        let mut block = vec![Request::file(start..start + down.start())];
        block.extend(version(path).map(|version| Request::ledger(ledger_row(&version))));
        if transaction {
            requests.push(Request::ExpectTransaction(false));
            block.push(Request::ExpectTransaction(true));
        }
        requests.extend(in_transaction(transaction, block));
    }
    Ok(Script::for_tool(project, Tool::Dbmate, path, text, requests))
}

/// dbmate looks for its table in whichever schema is current after the file, or in `public` if none is.
fn ledger_row(version: &str) -> String {
    format!(
        "DO $$ BEGIN EXECUTE format('INSERT INTO %I.schema_migrations (version) VALUES (%L)', \
         coalesce(current_schema(), 'public'), '{version}'); END $$"
    )
}

fn version(path: &Path) -> Option<String> {
    Some(regex!(r"^([0-9]+).*\.sql$").captures(&name(path))?[1].to_owned())
}
