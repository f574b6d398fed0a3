//! What the configuration of Prisma, Drizzle, knex and their like says about the database.

use regex::{Regex, regex};

use super::Package;
use crate::draft::{Guessed, Step, guessed};
use crate::language::{App, Recipe, groups, quoted};
use crate::tree;

/// Scripts that apply migrations, as the usual tools' guides name them.
const SCRIPTS: &[&str] = &[
    "migrate:deploy",
    "db:deploy",
    "migrate:latest",
    "migrate:up",
    "migration:run",
    "migration:up",
    "migrations:run",
    "db:migrate",
    "migrate",
];

/// Prisma 8 has a package for each database, and other commands than the versions before it.
fn prisma_8(app: &App) -> Option<&str> {
    app.dependency(regex!("^@prisma/orm-(postgres|sqlite|mongo)$"))?.strip_prefix("@prisma/orm-")
}

/// The first source file with such a name, and its text.
fn file<'a>(app: &'a App, name: &Regex) -> Option<(&'a str, &'a str)> {
    app.sources().find(|(path, _)| name.is_match(tree::name(path)))
}

/// A command of a tool, in the folder of the package that has the file at `path`.
fn tool(package: &Package<'_>, command: &str, path: &str) -> Guessed<Step> {
    let app = package.app;
    let folder = app.local_packages.iter().find(|folder| tree::strip_folder(path, folder).is_some());
    let step = Step::new(format!("{} {command}", package.manager.exec()));
    guessed(Step { folder: folder.cloned().unwrap_or_default(), ..step }, format!("from {}", app.show(path)))
}

/// The step that generates Prisma's client.
pub(super) fn generate(package: &Package<'_>) -> Option<Guessed<Step>> {
    let app = package.app;
    let (path, _) = file(app, regex!(r"^prisma\.config\.|\.prisma$")).filter(|_| app.uses("prisma"))?;
    let command = if prisma_8(app).is_some() { "prisma contract emit" } else { "prisma generate" };
    let Guessed { value, why } = tool(package, command, path);
    Some(guessed(value.with_postgres(), why))
}

pub(super) fn describe(package: &Package<'_>, recipe: &mut Recipe) {
    let app = package.app;
    let knexfile = file(app, regex!(r"^knexfile\.")).map(|(path, _)| path);
    let knex = |command: &str, folder: &str| {
        let path =
            knexfile.filter(|_| app.sources().any(|(path, _)| tree::name(tree::parent(path)) == folder))?;
        let place =
            if tree::depth(path) == 0 { String::new() } else { format!(" --knexfile {}", quoted(path)) };
        let step = Step::new(format!("{} knex {command}{place}", package.manager.exec()));
        Some(guessed(step, format!("knex, from {}", app.show(path))))
    };
    recipe.seed = knex("seed:run", "seeds");
    recipe.migrate.extend(knex("migrate:latest", "migrations"));
    prisma(package, recipe);
    // Prisma's `migrate dev` asks questions, and writes new migrations.
    let scripts =
        SCRIPTS.iter().filter(|name| package.script(name).is_some_and(|it| !it.contains("migrate dev")));
    let why = format!("a script in {}", app.show("package.json"));
    recipe.migrate.extend(scripts.take(1).map(|name| guessed(Step::new(package.run(name)), &why)));
    drizzle(package, recipe);
    for (dependency, command) in [
        ("sequelize-cli", "sequelize-cli db:migrate"),
        ("migrate-mongo", "migrate-mongo up"),
        ("node-pg-migrate", "node-pg-migrate up"),
        ("@mikro-orm/cli", "mikro-orm migration:up"),
    ] {
        recipe.migrate.extend(app.uses(dependency).then(|| tool(package, command, "package.json")));
    }
    if app.uses("@adonisjs/lucid") {
        recipe.migrate.push(guessed(Step::new("node ace migration:run --force"), "Lucid's own"));
    }
}

fn prisma(package: &Package<'_>, recipe: &mut Recipe) {
    let app = package.app;
    let config = file(app, regex!(r"^prisma\.config\."));
    if let Some(dialect) = prisma_8(app) {
        let path = config.map_or("package.json", |(path, _)| path);
        let has_migrations = app.sources().any(|(path, _)| path.contains("migrations/app/"));
        recipe.dialect = Some(guessed(dialect.into(), app.show(path)));
        recipe.migrate.push(tool(
            package,
            if has_migrations { "prisma db migrate" } else { "prisma db init" },
            path,
        ));
        return;
    }
    let Some((schema, found)) = app.find(regex!(r#"datasource\s+\w+\s*\{[^}]*?provider\s*=\s*"(\w+)""#))
    else {
        return;
    };
    recipe.dialect = Some(guessed(found[1].to_owned(), app.show(schema)));
    let named = config.and_then(|(path, text)| {
        let folder = groups(regex!(r#"migrations:\s*\{[^}]*?path:\s*["']([^"']+)"#), text).pop()?;
        Some(tree::join(tree::parent(path), &folder))
    });
    let folder = named.unwrap_or_else(|| tree::join(tree::parent(schema), "migrations"));
    let has_migrations = app.tree.all_paths().any(|path| tree::strip_folder(path, &folder).is_some());
    recipe.sql_folder = has_migrations.then_some(folder);
    recipe.migrate.push(tool(
        package,
        if has_migrations { "prisma migrate deploy" } else { "prisma db push" },
        schema,
    ));
}

fn drizzle(package: &Package<'_>, recipe: &mut Recipe) {
    let app = package.app;
    let dialect = |(path, text): (&str, &str)| {
        Some(guessed(groups(regex!(r#"dialect"?:\s*["'](\w+)"#), text).pop()?, app.show(path)))
    };
    let config = file(app, regex!(r"^drizzle\.config\."));
    let journal = app.tree.all_paths().find(|path| path.ends_with("meta/_journal.json"));
    let stated = config.and_then(dialect).or_else(|| dialect((journal?, app.tree.text(journal?))));
    recipe.dialect = stated.or(recipe.dialect.take());
    let Some((path, text)) = config else { return };
    let out = groups(regex!(r#"\bout:\s*["']([^"']+)"#), text).pop().unwrap_or("drizzle".into());
    let folder = tree::join(tree::parent(path), out.trim_end_matches('/'));
    let has_migrations = app.tree.all_paths().any(|path| tree::strip_folder(path, &folder).is_some());
    recipe.sql_folder = has_migrations.then_some(folder);
    recipe.migrate.push(tool(
        package,
        if has_migrations { "drizzle-kit migrate" } else { "drizzle-kit push --force" },
        path,
    ));
}
