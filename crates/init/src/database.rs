//! Whether the project wants Postgres, and what builds its schema.

use regex::regex;

use crate::draft::{Database, Guessed, Sql, Step, guessed};
use crate::language::{App, groups};
use crate::tree::{self, Tree};

const DRIVERS: &[&str] = &[
    "asyncpg",
    "psycopg",
    "psycopg2",
    "psycopg2-binary",
    "psycopg-binary",
    "pg8000",
    "databases/postgresql",
    "tortoise-orm/asyncpg",
    "sqlalchemy/postgresql",
    "sqlalchemy/postgresql-asyncpg",
    "pg",
    "pg-promise",
    "postgres",
    "slonik",
    "prisma/postgresql",
    "prisma/postgres",
    "sqlx/postgres",
    "diesel/postgres",
    "diesel-async/postgres",
    "sea-orm/sqlx-postgres",
    "tokio-postgres",
    "deadpool-postgres",
    "github.com/jackc/pgx",
    "github.com/lib/pq",
    "github.com/uptrace/bun/driver/pgdriver",
    "gorm.io/driver/postgres",
];

/// Drivers of databases that sandtest does not run.
const OTHER_DRIVERS: &[&str] = &[
    "aiosqlite",
    "mysqlclient",
    "pymongo",
    "pymysql",
    "better-sqlite3",
    "mongodb",
    "mongoose",
    "mysql",
    "mysql2",
    "sqlite3",
    "prisma/mysql",
    "prisma/sqlite",
    "rusqlite",
    "sqlx/mysql",
    "sqlx/sqlite",
    "github.com/go-sql-driver/mysql",
    "github.com/mattn/go-sqlite3",
];

/// Extensions that a command's migrations may create, by the dependency that implies them.
const EXTENSIONS: &[(&str, &str)] = &[("pgvector", "vector"), ("geoalchemy2", "postgis")];

/// Says why sandtest cannot apply a file or folder of SQL, if it cannot.
pub(crate) type CheckSql<'a> = dyn Fn(&str) -> Result<(), String> + 'a;

/// The app's own commands for migrating and seeding.
#[derive(Default)]
pub(crate) struct Commands {
    pub migrate: Option<Guessed<Step>>,
    pub seed: Option<Guessed<Step>>,
    /// Where the app migrates as it starts, if it does. Migrating beforehand would leave that code untested.
    pub at_start: Option<String>,
}

pub(crate) fn driver(app: &App) -> Option<&'static str> {
    app.uses_any(DRIVERS)
}

pub(crate) fn other_driver(app: &App) -> Option<&'static str> {
    app.uses_any(OTHER_DRIVERS)
}

/// Whether a command line migrates.
pub(crate) fn migrates(command: &str) -> bool {
    regex!(r"\b(migrate|migrations?|upgrade|db:push|db push|goose|dbmate)\b").is_match(command)
}

/// The source file that migrates as the app starts.
pub(crate) fn migrating_source(app: &App) -> Option<String> {
    let call = regex!(
        r"(?x) sqlx::migrate! | embed_migrations! | Migrator::up | migrate\.New | goose\.Up | \.AutoMigrate\(
        | migrate\.latest\( | migrationsRun:\ true | drizzle-orm/[\w-]+/migrator | command\.upgrade\("
    );
    // A separate program that migrates is a tool, which the app does not run.
    let is_tool = regex!(r"(?i)(^|/)(scripts?|tools?)/|(bin|cmd)/[^/]*migrat|migrat[^/]*\.([cm]?js|ts|py)$");
    let mut callers = app.sources().filter(|(path, text)| call.is_match(text) && !is_tool.is_match(path));
    callers.next().map(|(path, _)| app.show(path))
}

/// The project's database, if it has one. Anything that was found but cannot be used adds a warning to
/// `doubts`.
pub(crate) fn guess(
    tree: &Tree,
    app: Option<&App>,
    commands: &Commands,
    check_sql: &CheckSql<'_>,
    doubts: &mut Vec<String>,
) -> Option<Guessed<Database>> {
    let folder = app.map_or("", |app| &app.folder);
    let schema = schema(tree, folder);
    let supabase = tree.paths().into_iter().find(|path| {
        path.ends_with("supabase/config.toml") || tree::parent(path).ends_with("supabase/migrations")
    });
    let why = match (app.and_then(driver), &schema) {
        _ if supabase.is_some() => "the project has a supabase folder".to_owned(),
        (Some(driver), _) => format!("the app uses {driver}"),
        (None, Some(schema)) if app.and_then(other_driver).is_none() => {
            format!("the project has SQL in {schema}")
        }
        (None, _) => return None,
    };
    let mut usable = |path: &String| {
        check_sql(path).map_err(|problem| doubts.push(format!("{path} was left out: {problem}"))).is_ok()
    };
    // A folder of SQL needs no tool and is cached by its contents. One file may be only a tool's dump.
    let is_first_choice = |path: &String| commands.migrate.is_none() || tree::extension(path) != "sql";
    let migrations = if let Some(place) = &commands.at_start {
        guessed(None, format!("the app migrates as it starts, in {place}"))
    } else if let Some(path) = schema.filter(is_first_choice).filter(&mut usable) {
        guessed(Some(Sql::Files(path)), "the SQL that builds the schema")
    } else if let Some(Guessed { value, why }) = commands.migrate.clone() {
        guessed(Some(Sql::Command(value)), why)
    } else {
        guessed(None, "none were found")
    };
    let has_tables = migrations.value.is_some() || commands.at_start.is_some();
    let seed = match commands.seed.clone() {
        Some(Guessed { value, why }) => Some(guessed(Sql::Command(value), why)),
        None => seed(tree, folder)
            .filter(|path| has_tables && usable(path))
            .map(|path| guessed(Sql::Files(path), "the rows that each test starts with")),
    };
    if !has_tables {
        doubts.push("no migrations were found: unless the app makes its own tables, set `migrations`".into());
    }
    let extensions = EXTENSIONS.iter().filter(|(dependency, _)| app.is_some_and(|app| app.uses(dependency)));
    let database = Database {
        is_supabase: supabase.is_some(),
        extensions: extensions.map(|(_, extension)| *extension).collect(),
        login: None,
        migrations,
        app_migrates_itself: commands.at_start.is_some(),
        seed,
    };
    Some(guessed(database, why))
}

/// The folder of SQL migrations or else the file with the schema, from the app's own folder if it has one.
fn schema(tree: &Tree, own: &str) -> Option<String> {
    let folder = regex!(
        r"(?i)^(.*\b(?:drizzle|migrate|migrations?|sql/schema)(?:/(?:pg|postgres|postgresql))?)/(?:[^/]+/)?[^/]+\.sql$"
    );
    let paths = tree.paths();
    // A folder with Python migrations is skipped: its SQL files are loaded by that code.
    let has_python_migrations = |folder: &String| {
        paths.iter().filter_map(|path| tree::strip_folder(path, folder)).any(|path| path.ends_with(".py"))
    };
    let folders =
        paths.iter().flat_map(|path| groups(folder, path)).filter(|folder| !has_python_migrations(folder));
    let files = paths.iter().filter(|path| regex!(r"(^|/)(init|schema|structure)\.sql$").is_match(path));
    folders.chain(files.map(|path| (*path).to_owned())).min_by_key(|path| {
        let is_for_postgres = regex!(r"(?i)\b(pg|postgres|postgresql|supabase)\b").is_match(path);
        (tree::strip_folder(path, own).is_none(), tree::extension(path) == "sql", !is_for_postgres)
    })
}

fn seed(tree: &Tree, own: &str) -> Option<String> {
    let seeds = tree.paths().into_iter().filter(|path| regex!(r"(^|/)seeds?\.sql$").is_match(path));
    let seeds = seeds.filter(|path| !tree::parent(path).contains("migrat"));
    seeds.min_by_key(|path| tree::strip_folder(path, own).is_none()).map(str::to_owned)
}

/// The database, user and password that are hard-coded in the app, for one that reads no variable.
pub(crate) fn login(app: &App) -> Option<Guessed<Vec<(&'static str, String)>>> {
    let url = regex!(
        r"postgres[\w+]*://(?<user>[\w-]+):(?<password>[\w-]+)@(?:localhost|127\.0\.0\.1)(?::5432)?/(?<database>[\w-]+)"
    );
    let keys = [
        ("database", regex!(r#"(?:["']NAME["']|\bdatabase["']?)\s*[:=]\s*["']([\w-]+)["']"#)),
        ("user", regex!(r#"(?:["']USER["']|\buser(?:name)?["']?)\s*[:=]\s*["']([\w-]+)["']"#)),
        ("password", regex!(r#"(?:["']PASSWORD["']|\bpassword["']?)\s*[:=]\s*["']([\w-]+)["']"#)),
    ];
    app.sources().find_map(|(path, text)| {
        let is_local = regex!(r#"(?i)host["']?\s*[:=]\s*["'](localhost|127\.0\.0\.1)["']"#).is_match(text);
        let in_url = url.captures(text);
        let value = |(key, pattern): (&'static str, _)| match &in_url {
            Some(found) => Some((key, found[key].to_owned())),
            None => Some((key, groups(pattern, if is_local { text } else { "" }).into_iter().next()?)),
        };
        let login: Vec<_> = keys.into_iter().filter_map(value).collect();
        let names_database = login.first().is_some_and(|(key, _)| *key == "database");
        names_database.then(|| guessed(login, format!("as written in {}", app.show(path))))
    })
}
