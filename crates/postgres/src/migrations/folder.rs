//! Recognises which migration tool a folder belongs to.

use std::path::{Path, PathBuf};

use super::markers::{self, Dialect};
use super::tool::{dbmate, diesel, drizzle, flyway, golang_migrate, goose, prisma, sqlx, supabase};
use super::{List, Project, Script, order};
use crate::Error;
use sandtest_resource::sql_files::{has_direction, has_extension, is_down, name};

pub(super) const USE_A_COMMAND: &str =
    "let the folder's own tool apply it: `migrations = { run = \"…\" }` under [postgres]";

const CODE: &[&str] = &["cjs", "cs", "exs", "go", "java", "js", "kt", "mjs", "php", "py", "rb", "rs", "ts"];

pub(super) fn read(project: &Project, folder: &Path, list: List) -> Result<Vec<Script>, Error> {
    let files = project.files_under(folder, usize::MAX)?;
    let journal = folder.join("meta/_journal.json");
    if files.contains(&journal) {
        return drizzle::read_journal(project, folder, &journal);
    }
    refuse_code(project, &files)?;
    if files.iter().any(|path| flyway::is_migration(path)) {
        return flyway::read(project, folder, &files);
    }
    let in_subfolders = |script: &str| -> Vec<_> {
        let wanted =
            |path: &&PathBuf| name(path) == script && path.parent().and_then(Path::parent) == Some(folder);
        files.iter().filter(wanted).cloned().collect()
    };
    if let scripts @ [_, ..] = in_subfolders("migration.sql").as_mut_slice() {
        scripts.sort_by_cached_key(|script| script.parent().map(|folder| order::collated(&name(folder))));
        return prisma_or_drizzle(project, folder, scripts);
    }
    if !in_subfolders("up.sql").is_empty() {
        return diesel::read(project, folder);
    }
    let (flat, nested): (Vec<_>, Vec<_>) = files.into_iter().partition(|path| path.parent() == Some(folder));
    if !flat.iter().any(|path| is_sql(path))
        && let Some(example) = nested.iter().find(|path| is_sql(path))
    {
        let problem = format!("has SQL only in subfolders, such as {}", project.show(example));
        let help = "name a subfolder, or use a glob such as `FOLDER/**/*.sql`";
        return Err(project.refuse(folder, problem, help));
    }
    if folder.ends_with("supabase/migrations") {
        supabase::read(project, flat)
    } else {
        read_flat(project, folder, flat, list)
    }
}

fn refuse_code(project: &Project, files: &[PathBuf]) -> Result<(), Error> {
    let has_sql = files.iter().any(|path| is_sql(path));
    // Beside SQL, code without a version in its name is taken for a helper, such as `embed.go`.
    let is_migration = |path: &Path| {
        !has_sql
            || flyway::is_versioned(path)
            || (starts_with_digit(path) && !name(path).ends_with("_test.go"))
    };
    match files.iter().find(|path| has_extension(path, CODE) && is_migration(path)) {
        Some(code) => Err(project.refuse(
            code,
            "is a migration in code, which sandtest cannot run itself",
            USE_A_COMMAND,
        )),
        None => Ok(()),
    }
}

/// Both tools keep each migration in `NAME/migration.sql`.
fn prisma_or_drizzle(project: &Project, folder: &Path, scripts: &[PathBuf]) -> Result<Vec<Script>, Error> {
    let depends_on = |package| project.manifests(folder, "package.json").any(|text| text.contains(package));
    let is_drizzles = |script: &PathBuf| {
        script.with_file_name("snapshot.json").exists()
            || project.text(script).is_ok_and(|text| text.contains(drizzle::BREAKPOINT))
    };
    if folder.join(prisma::LOCK_FILE).exists() || folder.ends_with("prisma/migrations") {
        prisma::read(project, folder, scripts)
    } else if scripts.iter().any(is_drizzles) {
        drizzle::read_subfolders(project, scripts)
    } else {
        match (depends_on("\"prisma\""), depends_on("\"drizzle-orm\"")) {
            (true, false) => prisma::read(project, folder, scripts),
            (false, true) => drizzle::read_subfolders(project, scripts),
            _ => markers::read(project, scripts),
        }
    }
}

fn read_flat(
    project: &Project,
    folder: &Path,
    files: Vec<PathBuf>,
    list: List,
) -> Result<Vec<Script>, Error> {
    let mut sql = Vec::from_iter(files.iter().filter(|path| is_sql(path) && !is_down(path)).cloned());
    let numbered = Vec::from_iter(sql.iter().filter(|path| starts_with_digit(path)));
    for path in &numbered {
        match Dialect::of(&project.text(path)?) {
            Some(Dialect::Dbmate) => return dbmate::read_folder(project, files),
            Some(Dialect::Goose) => return goose::read_folder(project, files),
            None => {}
        }
    }
    // Many tools and scripts use numbered files, so only the project's dependencies make them sqlx's.
    let mentions = |manifest, word| project.manifests(folder, manifest).any(|text| text.contains(word));
    let is_paired = files.iter().any(|path| golang_migrate::is_up(path));
    let looks_like_sqlx = !numbered.is_empty()
        && list == List::Migrations
        && (is_paired || numbered.len() == sql.len() || folder.ends_with("migrations"));
    if looks_like_sqlx && (mentions("Cargo.toml", "sqlx") || mentions("Cargo.lock", "\"sqlx\"")) {
        return sqlx::read(project, files);
    }
    // Bun names its files as golang-migrate does.
    let is_buns = || mentions("go.mod", "uptrace/bun") && !mentions("go.mod", "golang-migrate");
    if is_paired && list == List::Migrations && !is_buns() {
        return golang_migrate::read(project, files);
    }
    order::natural(&mut sql);
    markers::read(project, &sql)
}

fn starts_with_digit(path: &Path) -> bool {
    name(path).starts_with(|first: char| first.is_ascii_digit())
}

/// golang-migrate takes any extension after `.up`, and these are the ones that people use for Postgres.
pub(super) fn is_sql(path: &Path) -> bool {
    has_extension(path, &["sql"])
        || name(path).ends_with(".sql.gz")
        || (has_direction(path, "up") && has_extension(path, &["pgsql", "psql"]))
}
