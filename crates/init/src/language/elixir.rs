//! Phoenix, built with Mix.

use std::collections::BTreeSet;

use regex::regex;

use super::{App, Language, Recipe, groups};
use crate::declared::Declared;
use crate::draft::{Step, Tools, guessed};
use crate::tree::Tree;

pub(super) const ELIXIR: Language = Language {
    manifests: &["mix.exs"],
    extensions: &["ex", "exs"],
    tools: &["elixir", "mix "],
    frameworks: &[("phoenix", "Phoenix")],
    default_port: 4000,
    dependencies,
    local_packages: |_, _| Vec::new(),
    recipe,
};

fn dependencies(tree: &Tree) -> BTreeSet<String> {
    groups(regex!(r"\{:(\w+),"), tree.text("mix.exs")).into_iter().collect()
}

fn recipe(app: &App, _: &Declared) -> Recipe {
    let from = format!("from {}", app.show("mix.exs"));
    let install = "mix local.hex --force && mix local.rebar --force && mix deps.get";
    let setup = vec![
        guessed(Step::install(install, &["HEX_*", "MIX_*"]), &from),
        guessed(Step::new("mix compile").with_postgres(), "the build"),
    ];
    Recipe {
        tools: Tools { packages: guessed(vec!["elixir".into()], from), setup, ..Tools::default() },
        starts: vec![guessed("mix phx.server".into(), "Phoenix's own")],
        migrate: Vec::from_iter(
            app.uses("ecto_sql").then(|| guessed(Step::new("mix ecto.migrate"), "Ecto's own")),
        ),
        ..Recipe::default()
    }
}
