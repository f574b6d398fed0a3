//! Ruby with Bundler. It is this machine's Ruby, whose compiler and headers build the native gems.

use std::collections::BTreeSet;

use regex::regex;

use super::{App, Language, Recipe, groups};
use crate::declared::Declared;
use crate::draft::{Step, Tools, guessed, variable};
use crate::tree::Tree;

pub(super) const RUBY: Language = Language {
    manifests: &["Gemfile"],
    extensions: &["rb", "yml"],
    tools: &["ruby", "bundle"],
    frameworks: &[("rails", "Rails"), ("railties", "Rails"), ("sinatra", "Sinatra"), ("roda", "Roda")],
    default_port: 3000,
    dependencies,
    local_packages: |_, _| Vec::new(),
    recipe,
};

fn dependencies(tree: &Tree) -> BTreeSet<String> {
    groups(regex!(r#"(?m)^\s*gem\s+["']([\w-]+)"#), tree.text("Gemfile")).into_iter().collect()
}

fn recipe(app: &App, _: &Declared) -> Recipe {
    let install = Step::install("bundle install --local || bundle install", &["BUNDLE_*", "GEM_*"]);
    let tools = Tools {
        env: vec![variable("GEM_HOME", "${HOME}/.gem", "the system's folder of gems is read-only")],
        setup: vec![guessed(install, format!("from {}, with this machine's Ruby", app.show("Gemfile")))],
        ..Tools::default()
    };
    if app.framework != Some("Rails") {
        let start = guessed("bundle exec rackup -p $PORT".into(), "Rack's own");
        return Recipe { tools, starts: vec![start], ..Recipe::default() };
    }
    let rails = |task: &str| format!("ruby bin/rails {task}");
    let has_dump = app.tree.first(&["db/schema.rb", "db/structure.sql"]).is_some();
    let tasks = has_dump.then_some("db:schema:load").into_iter().chain(["db:migrate"]);
    let adapter =
        groups(regex!(r"adapter:\s*(\w+)"), app.tree.text("config/database.yml")).into_iter().next();
    let example = format!("{}://host", adapter.as_deref().unwrap_or("postgresql"));
    Recipe {
        tools,
        // Without `--pid`, the server refuses to start beside one that runs in the checkout.
        starts: vec![guessed(rails("server -p $PORT --pid /tmp/rails.pid"), "Rails's own")],
        dialect: adapter.map(|adapter| guessed(adapter, app.show("config/database.yml"))),
        migrate: tasks.map(|task| guessed(Step::new(rails(task)), "Rails's own")).collect(),
        variables: vec![("DATABASE_URL".into(), example)],
        routes: groups(regex!(r#"(?m)^  get\s+["']/?([\w/-]+)["']"#), app.tree.text("config/routes.rb"))
            .iter()
            .map(|path| format!("/{path}"))
            .collect(),
        ..Recipe::default()
    }
}
