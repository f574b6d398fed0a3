//! Flyway's folders, with its default prefixes and separator.

use std::path::{Path, PathBuf};

use super::folder::{USE_A_COMMAND, is_sql};
use super::order::{self, Number};
use super::project::name;
use super::{Chosen, Project};
use crate::Error;

/// Callbacks that run more than once in a migration, or on its connection.
const REPEATED_CALLBACKS: &[&str] = &[
    "afterConnect",
    "afterEachMigrate",
    "afterEachMigrateStatement",
    "beforeEachMigrate",
    "beforeEachMigrateStatement",
];

pub(super) fn is_versioned(path: &Path) -> bool {
    version('V', path).is_some()
}

pub(super) fn is_migration(path: &Path) -> bool {
    is_sql(path) && (is_versioned(path) || version('B', path).is_some() || name(path).starts_with("R__"))
}

/// The latest baseline, the versions after it, and then the repeatable files by description.
pub(super) fn choose(project: &Project, files: &[PathBuf]) -> Result<Vec<Chosen>, Error> {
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
    order::check_unique(project, &versioned, |path| version('V', path))?;

    let repeatable = named("R");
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
    ordered.into_iter().flatten().map(|path| configure(project, path)).collect()
}

/// Follows the `.conf` file beside a script, if it has one.
fn configure(project: &Project, path: PathBuf) -> Result<Chosen, Error> {
    let (mut transaction, mut placeholders) = (true, true);
    let conf = path.with_added_extension("conf");
    let settings = if conf.exists() { project.text(&conf)? } else { String::new() };
    for (setting, line) in settings.lines().map(str::trim).zip(1..) {
        match setting.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            _ if setting.is_empty() || setting.starts_with('#') => {}
            Some(("executeInTransaction", value @ ("true" | "false"))) => transaction = value == "true",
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
    if placeholders && let Some(index) = project.text(&path)?.lines().position(has_placeholder) {
        return Err(project.refuse_line(
            &path,
            index + 1,
            "has a placeholder that only Flyway can fill",
            USE_A_COMMAND,
        ));
    }
    Ok(Chosen { path, transaction })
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
