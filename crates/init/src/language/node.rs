//! Node packages, with npm, pnpm or Yarn.

use std::collections::BTreeSet;

use regex::regex;
use serde_json::Value;

use super::{App, Language, Recipe, groups, quoted};
use crate::draft::{Guessed, Step, Tools, guessed, variable};
use crate::tree::{self, Tree};

pub(super) const NODE: Language = Language {
    manifests: &["package.json"],
    extensions: &["cjs", "js", "mjs", "prisma", "ts"],
    frameworks: &[("@nestjs/core", "NestJS"), ("express", "Express"), ("fastify", "Fastify"), ("koa", "Koa")],
    default_port: 3000,
    dependencies,
    recipe,
};

/// The version of Node for a project that names none, or only a range.
const DEFAULT_VERSION: u32 = 22;

/// Scripts that apply migrations, as the usual tools' guides name them.
const MIGRATE_SCRIPTS: &[&str] =
    &["migrate:deploy", "migrate:latest", "migrate:up", "migration:run", "db:migrate", "migrate"];

struct Package<'a> {
    app: &'a App,
    manifest: Value,
    manager: &'static str,
    lock: Option<&'a str>,
}

fn manifest(tree: &Tree) -> Value {
    serde_json::from_str(tree.text("package.json")).unwrap_or_default()
}

/// The package's dependencies, and the provider of its Prisma schema as `prisma/postgresql`. A framework in
/// `devDependencies` belongs to a tool, and does not count.
fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let manifest = manifest(tree);
    let names = |key: &str| manifest[key].as_object().into_iter().flat_map(|table| table.keys().cloned());
    let mut found: BTreeSet<_> = names("dependencies").collect();
    found.extend(
        names("devDependencies").filter(|name| NODE.frameworks.iter().all(|(known, _)| known != name)),
    );
    let schemas = tree.paths().into_iter().filter(|path| tree::extension(path) == "prisma");
    let providers = schemas.flat_map(|path| groups(regex!(r#"provider\s*=\s*"(\w+)""#), tree.text(path)));
    found.extend(providers.map(|provider| format!("prisma/{provider}")));
    found
}

fn recipe(app: &App) -> Recipe {
    let package = Package::new(app);
    let mut setup = vec![package.install()];
    setup.extend(package.build());
    let (migrate, seed) = package.migrations();
    let documents = app.find_all(regex!(r#"SwaggerModule\.setup\(\s*["'`]/?([\w./-]+)["'`]"#));
    let env = vec![variable("NPM_CONFIG_UPDATE_NOTIFIER", "false", "else npm calls its registry")];
    Recipe {
        tools: Tools { packages: package.packages(), env, setup, ..Tools::default() },
        start: package.start(),
        migrate,
        seed,
        routes: routes(app),
        documents: documents.iter().map(|page| format!("/{page}-json")).collect(),
    }
}

impl<'a> Package<'a> {
    fn new(app: &'a App) -> Self {
        let manifest = manifest(&app.tree);
        let declared = manifest["packageManager"].as_str().unwrap_or_default();
        let managers = [("npm", "package-lock.json"), ("pnpm", "pnpm-lock.yaml"), ("yarn", "yarn.lock")];
        let [npm, pnpm, yarn] = managers.map(|(manager, lock)| (manager, app.tree.nearest(lock)));
        // Prefer the declared package manager, and else the one with the nearest lock file.
        let rank = |(manager, lock): &(&str, Option<&str>)| {
            (!declared.starts_with(manager), lock.map_or(usize::MAX, tree::depth))
        };
        let (manager, lock) = [npm, pnpm, yarn].into_iter().min_by_key(rank).unwrap_or(npm);
        Self { app, manifest, manager, lock }
    }

    fn script(&self, name: &str) -> Option<&str> {
        self.manifest["scripts"][name].as_str()
    }

    fn run(&self, script: &str) -> String {
        format!("{} run {script}", self.manager)
    }

    fn is_classic_yarn(&self) -> bool {
        self.lock.is_some_and(|lock| self.app.tree.text(lock).contains("yarn lockfile v1"))
    }

    fn packages(&self) -> Guessed<Vec<String>> {
        let major = |text: &str| groups(regex!(r"^[\sv^~=]*([0-9]+)"), text).pop()?.parse::<u32>().ok();
        let tree = &self.app.tree;
        let files = [".nvmrc", ".node-version"].into_iter().filter_map(|name| tree.nearest(name));
        let range = self.manifest["engines"]["node"].as_str().unwrap_or_default();
        let lowest = range.strip_prefix(">=").and_then(major).filter(|lowest| *lowest > DEFAULT_VERSION);
        let mut stated = files
            .map(|path| (major(tree.text(path)), path))
            .chain([(major(range).or(lowest), "package.json")]);
        let (version, why) = match stated.find_map(|(version, path)| Some((version?, path))) {
            Some((version, path)) => (version, format!("{} names this Node", self.app.show(path))),
            None => (DEFAULT_VERSION, "the project pins no version of Node".into()),
        };
        let manager = match self.manager {
            "yarn" if self.is_classic_yarn() => Some("yarn=1"),
            "npm" => None,
            other => Some(other),
        };
        guessed([format!("nodejs={version}")].into_iter().chain(manager.map(Into::into)).collect(), why)
    }

    fn install(&self) -> Guessed<Step> {
        let run = match (self.manager, self.lock) {
            ("npm", Some(_)) => "npm ci".into(),
            ("yarn", Some(_)) if !self.is_classic_yarn() => "yarn install --immutable".into(),
            (manager, Some(_)) => format!("{manager} install --frozen-lockfile"),
            (manager, None) => format!("{manager} install"),
        };
        let mut inputs = vec!["package.json"];
        inputs.extend(self.lock);
        inputs.extend(
            [".npmrc", "pnpm-workspace.yaml"].into_iter().filter_map(|name| self.app.tree.nearest(name)),
        );
        // Installing Prisma generates its client from the schema.
        inputs.extend(self.app.sources().map(|(path, _)| path).filter(|path| path.ends_with(".prisma")));
        // A hook of the project's own may read any of its files.
        let mut hooks = ["preinstall", "install", "postinstall", "prepare"]
            .into_iter()
            .filter_map(|name| self.script(name));
        if hooks.any(|hook| !regex!(r"husky|^prisma generate$").is_match(hook)) {
            inputs.clear();
        }
        guessed(
            Step::reading(run, inputs),
            format!("from {}", self.app.show(self.lock.unwrap_or("package.json"))),
        )
    }

    fn build(&self) -> Option<Guessed<Step>> {
        let generate = self.app.uses("prisma").then(|| "npx prisma generate".to_owned());
        let compiles = self.app.uses("typescript") || self.app.uses_any(&["@babel/cli", "esbuild"]).is_some();
        let build = (compiles && self.script("build").is_some()).then(|| self.run("build"));
        let commands: Vec<_> = generate.into_iter().chain(build).collect();
        (!commands.is_empty()).then(|| guessed(Step::new(commands.join(" && ")), "the build"))
    }

    fn start(&self) -> Option<Guessed<String>> {
        let script = |name: &str| {
            let why = format!("{} has it as `{}`", self.app.show("package.json"), self.script(name)?);
            Some(guessed(self.run(name), why))
        };
        let file = || {
            let (path, _) =
                self.app.find(regex!(r"\.listen\(")).filter(|(path, _)| !path.ends_with(".ts"))?;
            Some(guessed(
                format!("node {}", quoted(&format!("./{path}"))),
                format!("{} listens", self.app.show(path)),
            ))
        };
        // Nest's `start` compiles again, so `start:prod` is preferred.
        let built = if self.app.uses("@nestjs/core") { script("start:prod") } else { None };
        built.or_else(|| script("start")).or_else(file).or_else(|| script("serve")).or_else(|| script("dev"))
    }

    /// The commands that migrate and that seed.
    fn migrations(&self) -> (Option<Guessed<Step>>, Option<Guessed<Step>>) {
        let paths = self.app.tree.paths();
        let folder = |name: &str| {
            let is_there = |folder: &&str| tree::name(folder) == name;
            paths.iter().map(|path| tree::parent(path)).find(is_there)
        };
        if let Some(knexfile) = paths.iter().find(|path| tree::name(path).starts_with("knexfile.")) {
            let place = if tree::depth(knexfile) == 0 {
                String::new()
            } else {
                format!(" --knexfile {}", quoted(knexfile))
            };
            let knex = |command: &str, name: &str| {
                let step = Step::reading(format!("npx knex {command}{place}"), [*knexfile, folder(name)?]);
                Some(guessed(step, format!("knex, from {}", self.app.show(knexfile))))
            };
            if let Some(migrate) = knex("migrate:latest", "migrations") {
                return (Some(migrate), knex("seed:run", "seeds"));
            }
        }
        let script = MIGRATE_SCRIPTS.iter().find(|name| self.script(name).is_some());
        let why = format!("a script in {}", self.app.show("package.json"));
        let script = script.map(|name| guessed(Step::new(self.run(name)), why));
        let sequelize = || {
            let step = Step::new("npx sequelize-cli db:migrate");
            self.app.uses("sequelize-cli").then(|| guessed(step, "sequelize-cli is a dependency"))
        };
        (script.or_else(sequelize), None)
    }
}

fn routes(app: &App) -> Vec<String> {
    if !app.uses("@nestjs/core") {
        return app.find_all(regex!(r#"\bapp\.get\(\s*["'`](/[^"'`]*)["'`]"#));
    }
    let prefix = match app.find(regex!(r#"enableVersioning\(|setGlobalPrefix\((?:["']([\w/-]+)["']\))?"#)) {
        Some((_, found)) if found.get(1).is_none() || app.find(regex!("enableVersioning")).is_some() => {
            return Vec::new();
        }
        Some((_, found)) => found[1].to_owned(),
        None => String::new(),
    };
    let mut routes = Vec::new();
    for (_, text) in app.sources() {
        let controllers = groups(regex!(r#"@Controller\(["']?([\w/-]*)["']?\)"#), text);
        let [controller] = controllers.as_slice() else { continue };
        for path in groups(regex!(r#"@Get\(["']?([\w/-]*)["']?\)"#), text) {
            let parts = [&prefix, controller, &path].map(|part| part.trim_matches('/'));
            routes.push(format!(
                "/{}",
                Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("/")
            ));
        }
    }
    routes
}
