//! Cargo packages. They are built with the host's toolchain, which has a linker to go with it.

use std::collections::BTreeSet;

use regex::regex;

use super::{App, Language, Recipe, at, keys, quoted, toml};
use crate::declared::Declared;
use crate::draft::{Step, Tools, guessed, variable};
use crate::tree::{self, Tree};

pub(super) const RUST: Language = Language {
    manifests: &["Cargo.toml"],
    extensions: &["rs"],
    tools: &["cargo", "rust"],
    frameworks: &[("axum", "axum"), ("actix-web", "Actix Web")],
    default_port: 3000,
    dependencies,
    local_packages: |_, _| Vec::new(),
    recipe,
};

/// The package's dependencies, and the features that it or its workspace turns on as `sqlx/postgres`.
fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let manifest = toml(tree, "Cargo.toml");
    let workspace = tree.nearest("Cargo.lock").map(|lock| toml(tree, &lock.replace(".lock", ".toml")));
    let mut found = BTreeSet::new();
    for name in keys(manifest.get("dependencies")) {
        let key = format!("dependencies.{name}.features");
        let lists = [Some(&manifest), workspace.as_ref().and_then(|top| top.get("workspace"))];
        let features = lists.into_iter().filter_map(|table| at(table?, &key)?.as_array()).flatten();
        found.extend(features.filter_map(|feature| Some(format!("{name}/{}", feature.as_str()?))));
        found.insert(name.clone());
    }
    found
}

fn recipe(app: &App, _: &Declared) -> Recipe {
    let Some(binary) = binary(app).map(|name| quoted(&name)) else { return Recipe::default() };
    let locked = if app.tree.nearest("Cargo.lock").is_some() { " --locked" } else { "" };
    let build = format!("cargo build{locked} --bin {binary} --target-dir target");
    let mut tools = Tools { cache: vec![app.show("target")], ..Tools::default() };
    let mut step = guessed(Step::new(&build), "built with this machine's Rust");
    if app.uses("sqlx") && app.find(regex!(r"\bquery(_as|_scalar|_file\w*)?!")).is_some() {
        let saved = app.tree.paths().into_iter().map(tree::parent).find(|folder| *folder == ".sqlx");
        let saved = saved.or_else(|| app.tree.nearest("sqlx-data.json"));
        if let Some(saved) = saved {
            tools.env.push(variable("SQLX_OFFLINE", "true", format!("the build reads {}", app.show(saved))));
        } else if app.tree.paths().iter().any(|path| tree::parent(path) == "migrations") {
            let migrate = "ls -v migrations/*.sql | grep -v '[.]down[.]sql$' \
                           | xargs -d '\\n' -n 1 psql -qv ON_ERROR_STOP=1 -f";
            let checked = Step::new(format!("{migrate} && {build}")).with_postgres();
            step = guessed(checked, "sqlx checks its queries against a migrated database as it compiles");
        }
    }
    tools.setup.push(step);
    let nests = app.find(regex!(r"\.nest\(|\bscope\(")).is_some();
    let route = regex!(r#"(?:\.route\(\s*|#\[get\()"(/[^"]*)"(?:\)\]|,\s*(?:\w+::)*get\()"#);
    Recipe {
        tools,
        starts: vec![guessed(format!("target/debug/{binary}"), format!("from {}", app.show("Cargo.toml")))],
        routes: if nests { Vec::new() } else { app.find_all(route) },
        ..Recipe::default()
    }
}

/// The name of the program that `cargo run` would start, or else of the first.
fn binary(app: &App) -> Option<String> {
    let manifest = toml(&app.tree, "Cargo.toml");
    let declared =
        manifest.get("bin").and_then(|binaries| binaries.as_array()).map_or(&[][..], Vec::as_slice);
    let is_main =
        |binary: &&::toml::Value| binary.get("path").and_then(|path| path.as_str()) == Some("src/main.rs");
    let named = [
        at(&manifest, "package.default-run"),
        declared.iter().find(is_main).and_then(|binary| binary.get("name")),
        if app.tree.has("src/main.rs") { at(&manifest, "package.name") } else { None },
        declared.first().and_then(|binary| binary.get("name")),
    ];
    let in_bin =
        || app.sources().find_map(|(path, _)| path.strip_prefix("src/bin/")?.split(['.', '/']).next());
    named.into_iter().find_map(|name| name?.as_str()).or_else(in_bin).map(str::to_owned)
}
