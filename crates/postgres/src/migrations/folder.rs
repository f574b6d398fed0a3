//! Recognises whose folder this is, and picks and orders its files as that tool does.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::markers::Dialect;
use super::order::{self, Number};
use super::project::{has_extension, name};
use super::{Chosen, Project, flyway};
use crate::Error;

pub(super) const USE_A_COMMAND: &str =
    "let the folder's own tool apply it: `migrations = { run = \"…\", inputs = [\"…\"] }` under [postgres]";

const CODE: &[&str] = &["cjs", "cs", "exs", "go", "java", "js", "kt", "mjs", "php", "py", "rb", "rs", "ts"];

pub(super) fn choose(project: &Project, folder: &Path) -> Result<Vec<Chosen>, Error> {
    let files = project.files_under(folder, usize::MAX)?;
    let journal = folder.join("meta/_journal.json");
    if files.contains(&journal) {
        return drizzle(project, folder, &journal);
    }
    let has_sql = files.iter().any(|path| is_sql(path));
    // Beside SQL, code without a version in its name is taken for a helper, such as `embed.go`.
    let is_migration = |path: &Path| {
        !has_sql
            || flyway::is_versioned(path)
            || (starts_with_digit(path) && !name(path).ends_with("_test.go"))
    };
    if let Some(code) = files.iter().find(|path| has_extension(path, CODE) && is_migration(path)) {
        return Err(project.refuse(
            code,
            "is a migration in code, which sandtest cannot run itself",
            USE_A_COMMAND,
        ));
    }
    if files.iter().any(|path| flyway::is_migration(path)) {
        return flyway::choose(project, &files);
    }
    let in_subfolder = |script: &str| -> Vec<_> {
        let wanted =
            |path: &&PathBuf| name(path) == script && path.parent().and_then(Path::parent) == Some(folder);
        files.iter().filter(wanted).cloned().collect()
    };
    // Prisma, and Drizzle since version 1: by the name of the subfolder.
    if let scripts @ [_, ..] = in_subfolder("migration.sql").as_mut_slice() {
        scripts.sort_by_cached_key(|script| script.parent().map(|folder| order::collated(&name(folder))));
        return Ok(chosen(scripts.to_vec(), true));
    }
    if let scripts @ [_, ..] = in_subfolder("up.sql").as_slice() {
        return diesel(project, scripts.to_vec());
    }
    let (flat, nested): (Vec<_>, Vec<_>) =
        files.into_iter().filter(|path| is_sql(path)).partition(|path| path.parent() == Some(folder));
    if let ([], [example, ..]) = (flat.as_slice(), nested.as_slice()) {
        let problem = format!("has SQL only in subfolders, such as {}", project.show(example));
        return Err(project.refuse(
            folder,
            problem,
            "name a subfolder, or use a glob such as `FOLDER/**/*.sql`",
        ));
    }
    if folder.ends_with("supabase/migrations") {
        supabase(project, flat)
    } else {
        numbered_or_plain(project, flat)
    }
}

fn numbered_or_plain(project: &Project, mut files: Vec<PathBuf>) -> Result<Vec<Chosen>, Error> {
    files.retain(|path| !is_down(path));
    let first = files.iter().find(|path| starts_with_digit(path));
    let dialect = first.map(|path| project.text(path)).transpose()?.and_then(|text| Dialect::of(&text));
    if dialect == Some(Dialect::Dbmate) {
        // dbmate orders by name, not by number.
        files.retain(|path| starts_with_digit(path));
        return Ok(chosen(files, true));
    }
    order::natural(&mut files);
    let paired = files.iter().any(|path| version(path).is_some() && has_direction(path, "up"));
    if dialect == Some(Dialect::Goose) || paired {
        files.retain(|path| version(path).is_some());
        order::check_unique(project, &files, version)?;
    }
    // Nothing tells sqlx's folder from any other whose files are all numbered.
    let numbered = files.iter().all(|path| version(path).is_some());
    Ok(chosen(files, numbered))
}

fn supabase(project: &Project, mut files: Vec<PathBuf>) -> Result<Vec<Chosen>, Error> {
    // Old releases of Supabase's CLI wrote a first file that later ones skip.
    let is_legacy = |path: &PathBuf| {
        name(path).strip_suffix("_init.sql").is_some_and(|time| time.len() == 14 && time < "20211209000000")
    };
    if files.first().is_some_and(is_legacy) {
        files.remove(0);
    }
    files.retain(|path| version(path).is_some());
    order::check_unique(project, &files, |path| name(path).split('_').next().map(str::to_owned))?;
    Ok(chosen(files, true))
}

fn diesel(project: &Project, mut scripts: Vec<PathBuf>) -> Result<Vec<Chosen>, Error> {
    #[derive(Deserialize)]
    struct Metadata {
        #[serde(default)]
        run_in_transaction: bool,
    }
    scripts.sort_by_cached_key(|script| {
        script.parent().and_then(|folder| Some(name(folder).split('_').next()?.replace('-', "")))
    });
    let choose = |path: PathBuf| {
        let metadata = path.with_file_name("metadata.toml");
        let transaction = !metadata.exists()
            || toml::from_str::<Metadata>(&project.text(&metadata)?)
                .map_err(|error| project.refuse(&metadata, error.message(), "correct Diesel's metadata"))?
                .run_in_transaction;
        Ok(Chosen { path, transaction })
    };
    scripts.into_iter().map(choose).collect()
}

fn drizzle(project: &Project, folder: &Path, journal: &Path) -> Result<Vec<Chosen>, Error> {
    #[derive(Deserialize)]
    struct Journal {
        entries: Vec<Entry>,
    }
    #[derive(Deserialize)]
    struct Entry {
        tag: String,
    }
    let Journal { entries } = serde_json::from_str(&project.text(journal)?)
        .map_err(|error| project.refuse(journal, error.to_string(), "correct Drizzle's journal"))?;
    Ok(chosen(entries.iter().map(|entry| folder.join(format!("{}.sql", entry.tag))).collect(), true))
}

fn chosen(paths: Vec<PathBuf>, transaction: bool) -> Vec<Chosen> {
    paths.into_iter().map(|path| Chosen { path, transaction }).collect()
}

/// The `12` of `12_name.sql`.
fn version(path: &Path) -> Option<Number> {
    Number::parse(name(path).split_once('_')?.0)
}

fn starts_with_digit(path: &Path) -> bool {
    name(path).starts_with(|first: char| first.is_ascii_digit())
}

/// golang-migrate takes any extension after `.up`, and these are the ones that people use for Postgres.
pub(super) fn is_sql(path: &Path) -> bool {
    has_extension(path, &["sql"]) || (has_direction(path, "up") && has_extension(path, &["pgsql", "psql"]))
}

/// Whether the name is like `1_name.up.sql`.
fn has_direction(path: &Path, direction: &str) -> bool {
    path.with_extension("").extension().is_some_and(|found| found == direction)
}

/// Whether a file only undoes another.
pub(super) fn is_down(path: &Path) -> bool {
    name(path) == "down.sql" || has_direction(path, "down")
}
