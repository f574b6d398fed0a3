//! What builds the schema of the app's main database, and what seeds it.

use indexmap::IndexMap;
use regex::regex;

use crate::draft::{Draft, Guessed, Server, Sql, Step, guessed};
use crate::language::{App, groups};
use crate::resource::Resource;
use crate::tree::{self, Tree};

/// Extensions that a command's migrations may create, by the dependency that implies them.
const EXTENSIONS: &[(&str, &str)] = &[("pgvector", "vector"), ("geoalchemy2", "postgis")];

/// Says why sandtest cannot apply a file or folder of SQL to the server, if it cannot.
pub(crate) type CheckSql<'a> = dyn Fn(&Server, &str) -> Result<(), String> + 'a;

/// The app's own ways of migrating and seeding.
#[derive(Default)]
pub(crate) struct Commands {
    /// Best first.
    pub migrate: Vec<Guessed<Step>>,
    /// The folder of SQL that a tool's configuration names, from the project's folder.
    pub sql_folder: Option<String>,
    pub seed: Option<Guessed<Step>>,
    /// Where the app migrates as it starts, if it does. Migrating beforehand would leave that code untested.
    pub at_start: Option<String>,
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
    let is_tool = regex!(
        r"(?i)(^|/)(scripts?|tools?)/|(bin|cmd)/[^/]*migrat|migrat[^/]*\.([cm]?js|ts|py)$|(^|/)(db|database)/(init|upgrade|setup)\w*\.\w+$"
    );
    let runs_in_app = |path: &str| !is_tool.is_match(path) && !is_lone_script(app, path);
    let mut callers = app.sources().filter(|(path, text)| call.is_match(text) && runs_in_app(path));
    callers.next().map(|(path, _)| app.show(path))
}

/// Whether `path` is a script in the database's folder that no other source imports.
fn is_lone_script(app: &App, path: &str) -> bool {
    let script = regex!(r"(?:^|/)(?:db|database)/([\w-]+)\.(?:[cm]?js|ts|py)$");
    let Some(name) = script.captures(path).and_then(|parts| parts.get(1)).map(|name| name.as_str()) else {
        return false;
    };
    !["index", "__init__"].contains(&name)
        && !app.sources().any(|(other, text)| other != path && text.contains(name))
}

pub(crate) fn is_supabase(tree: &Tree) -> bool {
    let is_its_file = |path: &&str| {
        path.ends_with("supabase/config.toml") || tree::parent(path).ends_with("supabase/migrations")
    };
    tree.paths().iter().any(is_its_file)
}

/// Gives the draft's database its migrations and its seed. SQL that cannot be used adds a warning.
pub(crate) fn describe(
    tree: &Tree,
    app: Option<&App>,
    commands: Commands,
    check_sql: &CheckSql<'_>,
    draft: &mut Draft,
) {
    let Some(mut server) = draft.database().cloned() else { return };
    let Commands { migrate, sql_folder, seed: seed_command, at_start } = commands;
    let (resource, folder) = (server.resource, app.map_or("", |app| &app.folder));
    if resource == Resource::Postgres {
        server.is_supabase = is_supabase(tree);
        let implied = EXTENSIONS.iter().filter(|(dependency, _)| app.is_some_and(|app| app.uses(dependency)));
        server.extensions.extend(implied.map(|(_, extension)| *extension));
        server.extensions.sort_unstable();
        server.extensions.dedup();
    }
    let mut problems = Vec::new();
    let mut usable = |path: &String| {
        let mut refuse = |problem| problems.push(format!("{path} was left out: {problem}"));
        resource.is_sql() && check_sql(&server, path).map_err(&mut refuse).is_ok()
    };

    let mut choices: Vec<_> = migrate.into_iter().map(|it| guessed(Sql::Command(it.value), it.why)).collect();
    if at_start.is_none()
        && let Some(path) = sql_folder.or_else(|| schema(tree, folder, resource)).filter(&mut usable)
    {
        // A folder of SQL needs no tool. One file may be only a tool's dump.
        let place = if tree::extension(&path) == "sql" { choices.len() } else { 0 };
        choices.insert(place, guessed(Sql::Files(path), "the SQL that builds the schema"));
    }
    let has_tables = at_start.is_some() || !choices.is_empty();
    let seed_file = seed(tree, folder).filter(|path| has_tables && seed_command.is_none() && usable(path));
    let seed_file = seed_file.map(|path| guessed(Sql::Files(path), "the rows that each test starts with"));
    server.seed = seed_command.map(|it| guessed(Sql::Command(it.value), it.why)).or(seed_file);
    if let Some(place) = &at_start {
        server.migrations = guessed(None, format!("the app migrates as it starts, in {place}"));
    } else if !choices.is_empty() {
        let Guessed { value, why } = choices.remove(0);
        (server.migrations, draft.alternatives.migrations) = (guessed(Some(value), why), choices);
    } else if resource.is_sql() {
        server.migrations = guessed(None, "none were found");
    }
    // With a command to fall back on, refused SQL is no loss.
    if !has_tables || matches!(server.migrations.value, Some(Sql::Files(_))) {
        draft.doubts.extend(problems);
    }
    server.app_migrates_itself = at_start.is_some();
    draft.servers[0].value = server;
}

/// The folder of SQL migrations or else the file with the schema, from the app's own folder if it has one.
pub(crate) fn schema(tree: &Tree, own: &str, resource: Resource) -> Option<String> {
    let folder = regex!(
        r"(?i)^(.*\b(?:drizzle|migrate|migrations?|sql/schema)(?:/(?:pg|postgres|postgresql|mysql|mariadb|sqlite3?))?)/(?:[^/]+/)?[^/]+\.sql$"
    );
    let paths = tree.paths();
    // A folder with Python migrations is skipped: its SQL files are loaded by that code.
    let has_python_migrations = |folder: &String| {
        paths.iter().filter_map(|path| tree::strip_folder(path, folder)).any(|path| path.ends_with(".py"))
    };
    let folders =
        paths.iter().flat_map(|path| groups(folder, path)).filter(|folder| !has_python_migrations(folder));
    let files = paths.iter().filter(|path| regex!(r"(^|/)(init|schema|structure)\.sql$").is_match(path));
    let named = |path: &str| {
        groups(regex!(r"\b(pg|postgres|postgresql|supabase|mysql|mariadb|sqlite)3?\b"), path).pop()
    };
    let suits = |name: String| Resource::of_scheme(&name.replace("supabase", "pg")) == Some(resource);
    let found =
        folders.chain(files.map(|path| (*path).to_owned())).filter(|path| named(path).is_none_or(suits));
    found.min_by_key(|path| {
        (tree::strip_folder(path, own).is_none(), tree::extension(path) == "sql", named(path).is_none())
    })
}

fn seed(tree: &Tree, own: &str) -> Option<String> {
    let seeds = tree.paths().into_iter().filter(|path| regex!(r"(^|/)seeds?\.sql$").is_match(path));
    let seeds = seeds.filter(|path| !tree::parent(path).contains("migrat"));
    seeds.min_by_key(|path| tree::strip_folder(path, own).is_none()).map(str::to_owned)
}

/// The database, user and password that are hard-coded in the app's code or settings.
pub(crate) fn login(app: &App) -> Option<Guessed<IndexMap<&'static str, String>>> {
    let url = regex!(
        r"(?:postgres|mysql)[\w+]*://(?<user>[\w-]+):(?<password>[\w-]+)@(?:localhost|127\.0\.0\.1)(?::[0-9]+)?/(?<database>[\w-]+)"
    );
    let keys = [
        ("database", regex!(r#"(?:["']NAME["']|\b(?i:database|db)["']?)\s*[:=]\s*["']([\w-]+)["']"#)),
        ("user", regex!(r#"\b(?i:user(?:name)?)["']?\s*[:=]\s*["']([\w-]+)["']"#)),
        ("password", regex!(r#"\b(?i:password)["']?\s*[:=]\s*["']([\w-]+)["']"#)),
    ];
    let is_settings = |path: &&str| {
        regex!(r"(config|database)\.(json|toml|ya?ml)$")
            .is_match(&tree::sampled(path).unwrap_or((*path).into()))
    };
    let settings = app.tree.paths().into_iter().filter(is_settings).map(|path| (path, app.tree.text(path)));
    app.sources().chain(settings).find_map(|(path, text)| {
        let is_local =
            regex!(r#"(?i)host(name)?["']?\s*[:=]\s*["'](localhost|127\.0\.0\.1)["']"#).is_match(text);
        let in_url = url.captures(text);
        let value = |(key, pattern): (&'static str, _)| match &in_url {
            Some(found) => Some((key, found[key].to_owned())),
            None => Some((key, groups(pattern, if is_local { text } else { "" }).into_iter().next()?)),
        };
        let login: IndexMap<_, _> = keys.into_iter().filter_map(value).collect();
        login.contains_key("database").then(|| guessed(login, format!("as written in {}", app.show(path))))
    })
}
