//! Flyway's folders, with its default prefixes and separator.

use std::path::{Path, PathBuf};

use super::{Request, Sql, Tool, in_transaction, on_one_connection};
use crate::Error;
use crate::migrations::folder::{USE_A_COMMAND, is_sql};
use crate::migrations::order::{self, Number};
use crate::migrations::{Project, Script};
use crate::sql::{self, Item, Statement, literal};
use sandtest_resource::sql_files::name;

const LEDGER: &str = "CREATE TABLE IF NOT EXISTS flyway_schema_history (
    installed_rank int NOT NULL CONSTRAINT flyway_schema_history_pk PRIMARY KEY,
    version varchar(50), description varchar(200) NOT NULL, type varchar(20) NOT NULL,
    script varchar(1000) NOT NULL, checksum integer, installed_by varchar(100) NOT NULL,
    installed_on timestamp NOT NULL DEFAULT now(), execution_time integer NOT NULL, success boolean NOT NULL);
    CREATE INDEX IF NOT EXISTS flyway_schema_history_s_idx ON flyway_schema_history (success)";

/// The statements for which Flyway's parser leaves out the transaction.
const NON_TRANSACTIONAL: &[&str] = &[
    "alter system",
    "create database",
    "create index concurrently",
    "create subscription",
    "create tablespace",
    "create unique index concurrently",
    "discard all",
    "drop database",
    "drop index concurrently",
    "drop subscription",
    "drop tablespace",
    "reindex database",
    "reindex schema",
    "reindex system",
    "vacuum",
];

/// Callbacks that run more than once in a migration, or on its connection.
const REPEATED_CALLBACKS: &[&str] = &[
    "afterConnect",
    "afterEachMigrate",
    "afterEachMigrateStatement",
    "beforeEachMigrate",
    "beforeEachMigrateStatement",
];

pub fn is_versioned(path: &Path) -> bool {
    version('V', path).is_some()
}

pub fn is_migration(path: &Path) -> bool {
    is_sql(path) && (is_versioned(path) || version('B', path).is_some() || name(path).starts_with("R__"))
}

/// The latest baseline, the versions after it, and then the repeatable files by description.
pub fn read(project: &Project, folder: &Path, files: &[PathBuf]) -> Result<Vec<Script>, Error> {
    let sql = || files.iter().filter(|path| is_sql(path));
    let named = |prefix: &str| {
        let is_named = |path: &&PathBuf| stem(path).split("__").next() == Some(prefix);
        let mut found: Vec<_> = sql().filter(is_named).cloned().collect();
        found.sort_by_cached_key(|path| stem(path).replace('_', " "));
        found
    };
    if let Some(callback) = REPEATED_CALLBACKS.iter().flat_map(|event| named(event)).next() {
        return Err(project.refuse(
            &callback,
            "is a Flyway callback that sandtest does not run",
            USE_A_COMMAND,
        ));
    }
    let baseline = sql().filter_map(|path| Some((version('B', path)?, path))).max();
    let (start, baseline) = baseline.map(|(version, path)| (version, path.clone())).unzip();
    let mut versioned: Vec<_> = sql().filter(|path| version('V', path) > start).cloned().collect();
    versioned.sort_by_cached_key(|path| version('V', path));
    let tool_error = "Flyway says: Found more than one migration with version";
    order::check_unique(project, &versioned, tool_error, |path| version('V', path))?;

    let repeatable = named("R");
    let descriptions = Vec::from_iter(repeatable.iter().map(|path| description(path)));
    if let Some(index) = descriptions.windows(2).position(|pair| pair[0] == pair[1]) {
        let problem = "Flyway says: Found more than one repeatable migration with description";
        return Err(project.refuse(&repeatable[index + 1], problem, "give it a name of its own"));
    }
    let ordered = [
        named("beforeValidate"),
        named("afterValidate"),
        named("beforeMigrate"),
        baseline.into_iter().collect(),
        versioned,
        named("afterVersioned"),
        if repeatable.is_empty() { Vec::new() } else { named("beforeRepeatables") },
        repeatable,
        named("afterMigrateApplied"),
        named("afterMigrate"),
    ];
    let scripts = ordered.iter().flatten().map(|path| script(project, folder, path));
    on_one_connection(scripts, [Request::ledger(LEDGER)])
}

fn script(project: &Project, folder: &Path, path: &Path) -> Result<Script, Error> {
    let text = Tool::Flyway.read(project, path)?;
    let configured = configure(project, path, &text)?;
    let (mut requests, mut is_transactional) = (Vec::new(), None);
    for item in sql::split(&text) {
        let statement = match item {
            Item::Statement(statement) => statement,
            Item::Command { line, .. } => {
                return Err(project.refuse_line(path, line, "is not SQL to Flyway", Tool::NO_BACKSLASH));
            }
        };
        let this_one = !statement.starts_with_any(NON_TRANSACTIONAL);
        if *is_transactional.get_or_insert(this_one) != this_one && configured.is_none() {
            let problem = "Flyway says: Detected both transactional and non-transactional statements within \
                           the same migration (even though mixed is false)";
            let help = Tool::Flyway.without_transaction();
            return Err(project.refuse_line(path, *statement.lines.start(), problem, help));
        }
        requests.push(request(&text, &statement));
    }
    let mut requests = in_transaction(configured.or(is_transactional).unwrap_or(true), requests);
    // Flyway restores these two before each file, and has another connection for its ledger.
    requests.push(Request::own("RESET ROLE; RESET search_path"));
    if is_migration(path) {
        requests.push(Request::ledger(ledger_row(path.strip_prefix(folder).unwrap_or(path), &text)));
    }
    Ok(Script::for_tool(project, Tool::Flyway, path, text, requests))
}

fn request(text: &str, statement: &Statement) -> Request {
    let range = sql::range_in(text, statement.text);
    if !(statement.starts_with("copy") && statement.contains("from stdin")) {
        return Request::Query(Sql::File(range));
    }
    let rows = text[range.end..].split_inclusive('\n').skip(1).take_while(|row| row.trim() != "\\.");
    let start = text[range.end..].find('\n').map_or(text.len(), |end| range.end + end + 1);
    Request::Copy { statement: Sql::File(range), rows: start..start + rows.map(str::len).sum::<usize>() }
}

/// The statement that records a migration in the ledger. `path` is relative to the migrations folder.
fn ledger_row(path: &Path, text: &str) -> String {
    let stem = stem(path);
    let prefix = stem.split("__").next().unwrap_or_default();
    let version = if prefix == "R" { "NULL".into() } else { literal(&prefix[1..].replace('_', ".")) };
    let kind = if prefix.starts_with('B') { "SQL_BASELINE" } else { "SQL" };
    let checksum = crc32fast::hash(text.replace(['\r', '\n'], "").as_bytes()).cast_signed();
    let (description, script) = (literal(&description(path)), literal(&path.to_string_lossy()));
    format!(
        "INSERT INTO flyway_schema_history SELECT coalesce(max(installed_rank), 0) + 1, {version}, \
         {description}, '{kind}', {script}, {checksum}, current_user, now(), 0, true FROM flyway_schema_history"
    )
}

/// Flyway shortens a description that its column would not hold.
fn description(path: &Path) -> String {
    let text = stem(path).split_once("__").unwrap_or_default().1.replace('_', " ");
    if text.chars().count() > 200 { text.chars().take(197).chain("...".chars()).collect() } else { text }
}

/// Follows the `.conf` file beside a script, if it has one. Returns what that says about a transaction.
fn configure(project: &Project, path: &Path, text: &str) -> Result<Option<bool>, Error> {
    let (mut transaction, mut placeholders) = (None, true);
    let conf = path.with_added_extension("conf");
    let settings = if conf.exists() { project.text(&conf)? } else { String::new() };
    for (setting, line) in settings.lines().map(str::trim).zip(1..) {
        match setting.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            _ if setting.is_empty() || setting.starts_with('#') => {}
            Some(("executeInTransaction", value @ ("true" | "false"))) => transaction = Some(value == "true"),
            Some(("placeholderReplacement", value @ ("true" | "false"))) => placeholders = value == "true",
            _ => {
                return Err(project.refuse_line(
                    &conf,
                    line,
                    format!("sandtest cannot follow `{setting}`"),
                    USE_A_COMMAND,
                ));
            }
        }
    }
    let has_placeholder = |text: &str| text.split_once("${").is_some_and(|(_, rest)| rest.contains('}'));
    if placeholders && let Some(index) = text.lines().position(has_placeholder) {
        return Err(project.refuse_line(
            path,
            index + 1,
            "has a placeholder that only Flyway can fill",
            USE_A_COMMAND,
        ));
    }
    Ok(transaction)
}

/// The parts of `V1.2__name.sql`, `V1_2__name.sql` or `V1.2.sql`. Zeros at the end do not count.
fn version(prefix: char, path: &Path) -> Option<Vec<Number>> {
    let stem = stem(path);
    let version = stem.strip_prefix(prefix)?.split("__").next()?;
    let mut parts: Vec<_> = version.split(['.', '_']).map(Number::parse).collect::<Option<_>>()?;
    while parts.pop_if(|part| *part == Number::default()).is_some() {}
    Some(parts)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
