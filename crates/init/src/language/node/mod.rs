//! Node and Bun.

mod install;
mod migrations;
mod routes;
mod start;
mod workspace;

use std::collections::BTreeSet;

use regex::regex;
use serde_json::Value;

use self::install::Manager;
use super::{App, Language, Recipe, groups, quoted};
use crate::declared::Declared;
use crate::draft::{Guessed, Step, Suite, guessed};
use crate::tree::{self, Tree};

pub(super) const NODE: Language = Language {
    manifests: &["package.json"],
    extensions: &["cjs", "js", "mjs", "mts", "prisma", "ts"],
    tools: &["node", "npm", "yarn", "bun"],
    frameworks: &[
        ("@nestjs/core", "NestJS"),
        ("@adonisjs/core", "AdonisJS"),
        ("sails", "Sails"),
        ("next", "Next.js"),
        ("nuxt", "Nuxt"),
        ("@sveltejs/kit", "SvelteKit"),
        ("hono", "Hono"),
        ("elysia", "Elysia"),
        ("express", "Express"),
        ("fastify", "Fastify"),
        ("koa", "Koa"),
        ("@hapi/hapi", "hapi"),
        (HAS_START, "Node"),
    ],
    default_port: 3000,
    dependencies,
    local_packages: workspace::local_packages,
    recipe,
};

/// Stands among the dependencies of a package that says how to start a server.
const HAS_START: &str = "scripts/start";

struct Package<'a> {
    app: &'a App,
    manifest: Value,
    manager: Manager,
}

fn manifest(tree: &Tree, folder: &str) -> Value {
    serde_json::from_str(tree.text(&tree::join(folder, "package.json"))).unwrap_or_default()
}

/// The package's dependencies. A framework in `devDependencies` belongs to a tool, and does not count.
fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let manifest = manifest(tree, "");
    let names = |key: &str| manifest[key].as_object().into_iter().flat_map(|table| table.keys().cloned());
    let mut found: BTreeSet<_> = names("dependencies").chain(names("optionalDependencies")).collect();
    found.extend(
        names("devDependencies").filter(|name| NODE.frameworks.iter().all(|(known, _)| known != name)),
    );
    let is_no_server = regex!(
        r"\b(vite|react-scripts|ng|webpack[\w-]*|parcel|expo|electron|docusaurus|concurrently|turbo|nx|lerna)\b"
    );
    let is_bun = |script: &&str| script.starts_with("bun ");
    let start = manifest["scripts"]["start"].as_str().or(manifest["scripts"]["dev"].as_str().filter(is_bun));
    if start.is_some_and(|start| !is_no_server.is_match(start)) {
        found.insert(HAS_START.into());
    }
    found
}

fn recipe(app: &App, declared: &Declared) -> Recipe {
    let manifest = manifest(&app.tree, "");
    let package = Package { app, manager: Manager::find(app, &manifest), manifest };
    let mut tools = install::tools(&package, declared);
    tools.setup.extend(migrations::generate(&package));
    tools.setup.extend(package.builds(declared));
    let pages = app.find_all(regex!(r#"SwaggerModule\.setup\(\s*["'`]/?([\w./-]+)["'`]"#));
    let mut documents: Vec<_> = pages.iter().map(|page| format!("/{page}-json")).collect();
    documents.extend(app.find_all(regex!(r#"\.doc(?:31)?\(\s*["'](/[\w./-]+)"#)));
    if app.uses("@fastify/swagger-ui") {
        let moved = app.find_all(regex!(r#"routePrefix:\s*["'](/[\w/-]+)"#)).pop();
        documents.push(format!("{}/json", moved.as_deref().unwrap_or("/documentation")));
    }
    let (starts, routes, suite) = (start::commands(&package), routes::find(app), package.suite());
    let mut recipe = Recipe { tools, starts, routes, documents, suite, ..Recipe::default() };
    // It would be added after a failed start too, but the install would then run again.
    recipe.needs_env_file = app.uses_any(&["dotenv-safe", "env-cmd"]).is_some()
        || regex!(r"--env-file[= ]\.env[ \x22]").is_match(&package.manifest["scripts"].to_string());
    migrations::describe(&package, &mut recipe);
    recipe
}

impl Package<'_> {
    fn script(&self, name: &str) -> Option<&str> {
        self.manifest["scripts"][name].as_str()
    }

    fn run(&self, script: &str) -> String {
        format!("{} run {}", self.manager.program, quoted(script))
    }

    /// Builds the local packages, and then the app.
    fn builds(&self, declared: &Declared) -> Vec<Guessed<Step>> {
        let app = self.app;
        let build = |script: &str, folder: &str, why: String| {
            guessed(Step { folder: folder.into(), ..Step::new(self.run(script)).with_postgres() }, why)
        };
        let local =
            app.local_packages.iter().filter(|it| manifest(&app.tree, it)["scripts"]["build"].is_string());
        let mut steps: Vec<_> =
            local.map(|it| build("build", it, format!("the app needs {}", app.show(it)))).collect();

        let runs = regex!(
            r"^(?:\w+=\S+ )*(?:npm run|(?:pnpm|yarn|bun)(?: run)?) ([\w:-]*(?:build|gen|compile)[\w:-]*)$"
        );
        let mut scripts: Vec<_> = declared.builds.iter().flat_map(|it| groups(runs, &it.value)).collect();
        let compilers = ["typescript", "@babel/cli", "esbuild", "next", "nuxt", "@sveltejs/kit"];
        // A Dockerfile also builds to package plain JavaScript, which runs as it is.
        if app.uses_any(&compilers).is_none() {
            scripts.clear();
        } else if !scripts.iter().any(|script| script.contains("build") && self.script(script).is_some()) {
            scripts.push("build".into());
        }
        scripts.extend(start::split_builds(self.script("start").unwrap_or_default()).0);
        let mut seen = BTreeSet::new();
        scripts.retain(|script| self.script(script).is_some() && seen.insert(script.clone()));
        steps.extend(scripts.iter().map(|script| build(script, "", "the build".into())));
        steps
    }

    fn suite(&self) -> Option<Suite> {
        let name = self.app.uses_any(&["vitest", "jest"])?;
        let exec = self.manager.exec();
        let (run, junit) = match name {
            "vitest" => (
                format!("{exec} vitest run --reporter=junit --outputFile=/tmp/vitest.xml"),
                Some("/tmp/vitest.xml"),
            ),
            _ => (format!("{exec} jest --runInBand"), None),
        };
        Some(Suite { name, run, junit, install: None })
    }
}
