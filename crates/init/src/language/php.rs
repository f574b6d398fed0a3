//! PHP with Composer. Both are this machine's, since conda-forge has no Composer.

use std::collections::BTreeSet;

use regex::regex;
use serde_json::Value;

use super::{App, Language, Recipe, groups};
use crate::declared::Declared;
use crate::draft::{Step, Tools, guessed, variable};
use crate::tree::Tree;

pub(super) const PHP: Language = Language {
    manifests: &["composer.json"],
    extensions: &["php"],
    tools: &["php", "composer"],
    frameworks: &[
        ("laravel/framework", "Laravel"),
        ("symfony/framework-bundle", "Symfony"),
        ("slim/slim", "Slim"),
    ],
    default_port: 8000,
    dependencies,
    local_packages: |_, _| Vec::new(),
    recipe,
};

/// Laravel's cipher takes a key of exactly 32 bytes.
const APP_KEY: &str = "made-up-for-tests-0123456789abcd";

fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let manifest: Value = serde_json::from_str(tree.text("composer.json")).unwrap_or_default();
    manifest["require"].as_object().into_iter().flat_map(|table| table.keys().cloned()).collect()
}

fn recipe(app: &App, _: &Declared) -> Recipe {
    let install = Step::install("composer install --no-interaction", &["COMPOSER_*"]);
    let setup =
        vec![guessed(install, format!("from {}, with this machine's PHP", app.show("composer.json")))];
    // `artisan serve` hands only some of its variables to the server that it starts.
    let start =
        guessed("php -d variables_order=EGPCS -S 127.0.0.1:$PORT -t public".into(), "PHP's own server");
    let mut recipe =
        Recipe { tools: Tools { setup, ..Tools::default() }, starts: vec![start], ..Recipe::default() };
    if app.framework == Some("Laravel") {
        let connection = groups(regex!(r"(?m)^DB_CONNECTION=(\w+)"), app.tree.text(".env.example")).pop();
        // Laravel works with any database, so its default of SQLite gives way to a Compose file.
        recipe.dialect =
            connection.filter(|it| it != "sqlite").map(|it| guessed(it, app.show(".env.example")));
        recipe.tools.env.push(variable("APP_KEY", APP_KEY, "made up, since Laravel needs it"));
        recipe.migrate.push(guessed(Step::new("php artisan migrate --force"), "Laravel's own"));
        recipe.routes = app.find_all(regex!(r"health:\s*'(/[\w/-]+)'"));
    } else if app.uses("doctrine/doctrine-migrations-bundle") {
        let migrate = Step::new("php bin/console doctrine:migrations:migrate --no-interaction");
        recipe.migrate.push(guessed(migrate, "Doctrine's own"));
    }
    recipe
}
