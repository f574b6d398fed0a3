//! Which Node and which package manager, and how it installs.

use regex::regex;
use serde_json::Value;

use super::{Package, manifest, workspace};
use crate::declared::Declared;
use crate::draft::{Guessed, Step, Tools, guessed, variable};
use crate::language::{App, groups};
use crate::tree;

/// The version of Node for a project that names none, or only a range.
const DEFAULT_VERSION: u32 = 22;
/// A Dockerfile with an older Node than this has been left behind by its project.
const OLDEST_LIKELY: u32 = 16;

const LOCK_FILES: &[(&str, &str)] = &[
    ("npm", "package-lock.json"),
    ("pnpm", "pnpm-lock.yaml"),
    ("yarn", "yarn.lock"),
    ("bun", "bun.lock"),
    ("bun", "bun.lockb"),
];
const PASS_ENV: &[&str] = &["HUSKY", "NODE_OPTIONS", "{NPM,PNPM}_*", "{npm,pnpm}_*", "YARN_*", "BUN_*"];

pub(super) struct Manager {
    pub program: &'static str,
    /// The version that `packageManager` names.
    version: Option<String>,
    /// Where it installs, from the app's folder.
    root: String,
    lock: Option<String>,
}

impl Manager {
    pub fn find(app: &App, own: &Value) -> Self {
        let root = workspace::root(&app.tree);
        let top = manifest(&app.tree, root.trim_end_matches('/'));
        let named = top["packageManager"].as_str().unwrap_or_default();
        let lock = |program: &str| {
            let names = LOCK_FILES.iter().filter(|(owner, _)| *owner == program);
            names.map(|(_, name)| format!("{root}{name}")).find(|path| app.tree.has(path))
        };
        let runs_bun = regex!(r#""(start|dev)":"bunx? "#).is_match(&own["scripts"].to_string());
        let programs = || LOCK_FILES.iter().map(|(program, _)| *program);
        let program = programs().find(|program| named.starts_with(program));
        let program =
            program.or(runs_bun.then_some("bun")).or_else(|| programs().find(|it| lock(it).is_some()));
        let has_pnpm_file = app.tree.has(&format!("{root}pnpm-workspace.yaml"));
        let program = program.unwrap_or(if has_pnpm_file { "pnpm" } else { "npm" });
        Self { program, version: groups(regex!(r"^\w+@([0-9.]+)"), named).pop(), lock: lock(program), root }
    }

    /// The command that runs an installed program.
    pub fn exec(&self) -> &'static str {
        match self.program {
            "pnpm" => "pnpm exec",
            "yarn" => "yarn run",
            "bun" => "bunx",
            _ => "npx",
        }
    }
}

pub(super) fn tools(package: &Package<'_>, declared: &Declared) -> Tools {
    let Package { app, manager, .. } = package;
    let Guessed { value: version, why } = node_version(package, declared);
    let bun = (manager.program == "bun").then(|| "bun".to_owned());
    let packages = [format!("nodejs={version}")].into_iter().chain(bun).collect();

    let lock = manager.lock.as_ref().map_or("", |path| app.tree.text(path));
    let is_modern_yarn =
        manager.version.as_ref().map_or(lock.contains("__metadata"), |it| !it.starts_with("1."));
    let version = |default: &'static str| manager.version.as_deref().unwrap_or(default);
    // The manager comes from npm, which has every version that a lock file may need.
    let (tool, frozen) = match manager.program {
        "pnpm" => {
            (Some(format!("pnpm@{}", version(pnpm_version(package, lock)))), "install --frozen-lockfile")
        }
        "yarn" if is_modern_yarn => {
            (Some(format!("@yarnpkg/cli-dist@{}", version("4"))), "install --immutable")
        }
        "yarn" => (Some(format!("yarn@{}", version("1"))), "install --frozen-lockfile"),
        "bun" => (None, "install --frozen-lockfile"),
        _ => (None, "ci"),
    };
    let install = format!("{} {}", manager.program, if manager.lock.is_some() { frozen } else { "install" });
    let run = tool.map(|tool| format!("npm install --global {tool} && ")).unwrap_or_default() + &install;
    let source = app.show(manager.lock.as_deref().unwrap_or("package.json"));
    let step = Step { folder: manager.root.clone(), ..Step::install(run, PASS_ENV) };

    let mut env = vec![variable("NPM_CONFIG_UPDATE_NOTIFIER", "false", "else npm calls its registry")];
    if manager.program == "pnpm" {
        env.push(variable("pnpm_config_verify_deps_before_run", "false", "set-up has installed them"));
    }
    if app.tree.text(&format!("{}package.json", manager.root)).contains("husky") {
        env.push(variable("HUSKY", "0", "a sandbox needs no git hooks"));
    }
    if app.uses("next") {
        env.push(variable("NEXT_TELEMETRY_DISABLED", "1", "else Next.js calls its makers"));
    }
    Tools {
        packages: guessed(packages, why),
        env,
        setup: vec![guessed(step, format!("from {source}"))],
        cache: Vec::new(),
    }
}

/// The major version of pnpm that reads this lock file, and builds what the project expects to be built.
fn pnpm_version(Package { app, manager, .. }: &Package<'_>, lock: &str) -> &'static str {
    let text = |name: &str| app.tree.text(&format!("{}{name}", manager.root));
    let settings = text("pnpm-workspace.yaml");
    let lists_builds = [settings, text("package.json")]
        .iter()
        .any(|it| regex!("BuiltDependencies|allowBuilds").is_match(it));
    match groups(regex!(r"^lockfileVersion: '?([0-9]+)"), lock).pop().as_deref() {
        Some("5") => "7",
        Some("6") => "8",
        _ if lists_builds || (!settings.is_empty() && !settings.contains("packages:")) => "10",
        _ => "9",
    }
}

fn node_version(Package { app, manifest, .. }: &Package<'_>, declared: &Declared) -> Guessed<u32> {
    let major = |text: &str| groups(regex!(r"^[\sv^~=]*([0-9]+)"), text).pop()?.parse::<u32>().ok();
    let files = [".nvmrc", ".node-version"].into_iter().filter_map(|name| app.tree.nearest(name));
    let range = manifest["engines"]["node"].as_str().unwrap_or_default();
    let newest_listed = range.rsplit("||").next().and_then(major);
    let lowest = range.strip_prefix(">=").and_then(major).filter(|lowest| *lowest > DEFAULT_VERSION);
    let image = declared.version(regex!(r"node:([0-9]+)")).unwrap_or_default();
    let mut stated = files.map(|path| (major(app.tree.text(path)), app.show(path))).chain([
        (newest_listed.or(lowest), tree::join(&app.folder, "package.json")),
        (major(&image.value).filter(|version| *version >= OLDEST_LIKELY), image.why),
    ]);
    match stated.find_map(|(version, path)| Some((version?, path))) {
        Some((version, path)) => guessed(version, format!("{path} names this Node")),
        None => guessed(DEFAULT_VERSION, "the project pins no version of Node"),
    }
}
