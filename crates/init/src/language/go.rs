//! Go modules.

use std::collections::BTreeSet;

use regex::regex;

use super::{App, Language, Recipe, groups, quoted};
use crate::declared::Declared;
use crate::draft::{Step, Suite, Tools, guessed, variable};
use crate::tree::{self, Tree};

pub(super) const GO: Language = Language {
    manifests: &["go.mod"],
    extensions: &["go"],
    tools: &["golang", "go build", "go test"],
    frameworks: &[
        ("github.com/gin-gonic/gin", "Go with Gin"),
        ("github.com/labstack/echo", "Go with Echo"),
        ("github.com/gofiber/fiber", "Go with Fiber"),
        ("github.com/go-chi/chi", "Go with chi"),
        ("net/http", "Go"),
    ],
    default_port: 8080,
    dependencies,
    local_packages: |_, _| Vec::new(),
    recipe,
};

const BUILD_CACHE: &str = "/var/cache/go-build";

/// The direct dependencies, without their major versions, and `net/http` if the code imports it.
fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let required = regex!(r"(?m)^(?:require)?\s+(\S+?)(?:/v[0-9]+)?[ \t]+v\S+[ \t]*$");
    let serves = tree.paths().iter().any(|path| tree.text(path).contains("\"net/http\""));
    groups(required, tree.text("go.mod")).into_iter().chain(serves.then(|| "net/http".into())).collect()
}

fn recipe(app: &App, _: &Declared) -> Recipe {
    let oldest = groups(regex!(r"(?m)^go[ \t]+([0-9]+\.[0-9]+)"), app.tree.text("go.mod")).pop();
    let package = format!("go-nocgo{}", oldest.map(|version| format!(">={version}")).unwrap_or_default());
    let mut tools = Tools {
        packages: guessed(vec![package], format!("{} asks for this Go", app.show("go.mod"))),
        cache: vec![BUILD_CACHE.into()],
        env: vec![variable("GOCACHE", BUILD_CACHE, "so that an edit rebuilds only what it touches")],
        setup: vec![guessed(Step::install("go mod download", &["GO*"]), "the modules")],
    };
    let main = main_package(app);
    if let Some(folder) = main {
        let build = format!("go build -buildvcs=false -o bin/server {}", quoted(&format!("./{folder}")));
        tools.setup.push(guessed(Step::new(build), "the build"));
    }
    let nests = app.find(regex!(r#"\.(Group|Route|Mount|PathPrefix|StripPrefix)\("/[^"]"#)).is_some();
    let route = regex!(r#"\.(?:HandleFunc\("(?:GET )?|(?:GET|Get)\(")(/[^"]*)","#);
    Recipe {
        tools,
        suite: app.tree.all_paths().any(|path| path.ends_with("_test.go")).then(|| Suite {
            name: "go",
            run: "go test ./...".into(),
            ..Suite::default()
        }),
        starts: Vec::from_iter(main.map(|folder| {
            guessed("bin/server".into(), format!("built from ./{}", app.show(folder).trim_end_matches('/')))
        })),
        routes: if nests { Vec::new() } else { app.find_all(route) },
        ..Recipe::default()
    }
}

/// The folder of the program that looks most like a server.
fn main_package(app: &App) -> Option<&str> {
    let programs = app.sources().filter(|(_, text)| regex!(r"(?m)^func main\(").is_match(text));
    let best = programs.min_by_key(|(path, text)| {
        let is_named_so = regex!(r"^$|api|app|serve|web").is_match(tree::name(tree::parent(path)));
        (!is_named_so, !text.contains("Listen"))
    });
    best.map(|(path, _)| tree::parent(path))
}
