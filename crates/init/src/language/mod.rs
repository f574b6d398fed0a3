//! Finds the app in a project. Each language then says how such an app is installed and started.

mod dotnet;
mod elixir;
mod go;
mod java;
mod node;
mod php;
mod python;
mod ruby;
mod rust;

use std::collections::{BTreeMap, BTreeSet};

use regex::{Captures, Regex, regex};

pub(crate) use self::python::install_for_module;
use crate::declared::Declared;
use crate::draft::{Guessed, Step, Suite, Tools};
use crate::resource::Resource;
use crate::tree::{self, Tree};

/// How far down an app is looked for, as in `apps/shop/api`.
const MAX_DEPTH: usize = 3;

const LANGUAGES: [&Language; 10] = [
    &python::PYTHON,
    &node::NODE,
    &rust::RUST,
    &go::GO,
    &ruby::RUBY,
    &php::PHP,
    &java::JAVA,
    &elixir::ELIXIR,
    &dotnet::DOTNET,
    &OTHER,
];

/// Frameworks that as often serve only a front end for another app.
const LAST_CHOICES: &[&str] = &["Next.js", "Nuxt", "SvelteKit", "Node"];

/// A Procfile or a Dockerfile says how to start an app in any language.
const OTHER: Language = Language {
    manifests: &["Procfile", "Dockerfile"],
    extensions: &["go", "js", "py", "rb", "rs", "ts"],
    tools: &[""],
    frameworks: &[],
    default_port: 8080,
    dependencies: |_| BTreeSet::new(),
    local_packages: |_, _| Vec::new(),
    recipe: |_, _| Recipe::default(),
};

struct Language {
    /// The files that mark a project's folder. One that starts with a dot is an extension.
    manifests: &'static [&'static str],
    extensions: &'static [&'static str],
    /// Words of which a Dockerfile or a CI job for this language has at least one.
    tools: &'static [&'static str],
    /// A dependency and the framework that it stands for. The first that matches wins.
    frameworks: &'static [(&'static str, &'static str)],
    default_port: u16,
    dependencies: fn(&Tree) -> BTreeSet<String>,
    /// The folders of the project's own packages that the one in this folder needs, each after those it needs.
    local_packages: fn(&Tree, &str) -> Vec<String>,
    recipe: fn(&App, &Declared) -> Recipe,
}

/// An app's code.
pub(crate) struct App {
    pub folder: String,
    /// The files as seen from `folder`, with those of its local packages.
    pub tree: Tree,
    pub manifest: String,
    pub framework: Option<&'static str>,
    /// The folders of the project's own packages that it needs, as seen from `folder`.
    local_packages: Vec<String>,
    dependencies: BTreeSet<String>,
    sources: Vec<String>,
    language: &'static Language,
}

/// How to build, start and migrate an app, as its language's module guesses.
#[derive(Default)]
pub(crate) struct Recipe {
    pub tools: Tools,
    /// Commands that serve HTTP, best first.
    pub starts: Vec<Guessed<String>>,
    /// Whether the app stops if there is no `.env` file.
    pub needs_env_file: bool,
    /// Build steps that the app may do without.
    pub optional_builds: Vec<Guessed<Step>>,
    /// The kind of database that the app's configuration names, such as `postgresql` or `sqlite`.
    pub dialect: Option<Guessed<String>>,
    /// The folder of SQL migrations that the app's configuration names.
    pub sql_folder: Option<String>,
    /// The commands of the app's own migration tools, best first.
    pub migrate: Vec<Guessed<Step>>,
    /// Where the framework is told to migrate as the app starts.
    pub migrates_at_start: Option<String>,
    pub seed: Option<Guessed<Step>>,
    /// The variables that the framework itself reads, each with an example of its form.
    pub variables: Vec<(String, String)>,
    /// Paths that handle `GET`. A path is listed only if the app cannot have put a prefix before it.
    pub routes: Vec<String>,
    /// Paths where the running app may offer its OpenAPI document.
    pub documents: Vec<String>,
    pub suite: Option<Suite>,
}

/// The files that mark an app's folder, for a message.
pub(crate) fn manifests() -> String {
    Vec::from_iter(LANGUAGES.iter().flat_map(|language| language.manifests).copied()).join(", ")
}

/// The folders that have a manifest, whether or not they hold a server. The likeliest app comes first.
pub(crate) fn packages(tree: &Tree) -> Vec<App> {
    let mut paths = tree.paths();
    paths.retain(|path| tree::depth(path) <= MAX_DEPTH && !regex!(r"^(\.|docs?/)").is_match(path));
    let mut apps = Vec::new();
    for language in LANGUAGES {
        let mut marks = BTreeMap::new();
        for wanted in language.manifests {
            let is_wanted =
                |name: &str| name == *wanted || (wanted.starts_with('.') && name.ends_with(wanted));
            for path in paths.iter().filter(|path| is_wanted(tree::name(path))) {
                marks.entry(tree::parent(path)).or_insert(*path);
            }
        }
        apps.extend(marks.into_values().map(|manifest| App::new(tree, manifest, language)));
    }
    apps.sort_by_cached_key(|app| {
        let depth = if app.folder.is_empty() { 0 } else { tree::depth(&app.folder) + 1 };
        let has_driver = Resource::ALL.iter().any(|it| it.is_database() && app.client(*it).is_some())
            || app.uses_any(&["prisma", "@prisma/client", "drizzle-orm", "django"]).is_some();
        let is_last_choice = app.framework.is_none_or(|framework| LAST_CHOICES.contains(&framework));
        (!app.is_server(), !has_driver, is_last_choice, app.framework.is_none(), depth)
    });
    apps
}

impl App {
    pub fn is_python(&self) -> bool {
        self.language.manifests == python::PYTHON.manifests
    }

    fn new(whole: &Tree, manifest: &str, language: &'static Language) -> Self {
        let folder = tree::parent(manifest);
        let mut tree = whole.within(folder);
        let mut dependencies = (language.dependencies)(&tree);
        let framework = language.frameworks.iter().find(|(name, _)| dependencies.contains(*name));
        let mut sources: Vec<_> = tree.paths().into_iter().map(str::to_owned).collect();
        let local = if framework.is_some() { (language.local_packages)(whole, folder) } else { Vec::new() };
        for package in &local {
            dependencies.extend((language.dependencies)(&whole.within(package)));
            sources.extend(tree.include(whole, folder, package));
        }
        sources.retain(|path| language.extensions.contains(&tree::extension(path)));
        Self {
            folder: folder.to_owned(),
            manifest: tree::name(manifest).to_owned(),
            framework: framework.map(|(_, framework)| *framework),
            local_packages: local.iter().map(|package| tree::relative(folder, package)).collect(),
            sources,
            tree,
            dependencies,
            language,
        }
    }

    /// Whether it has a known framework, or says itself how it is started.
    pub fn is_server(&self) -> bool {
        let dockerfile = self.tree.text("Dockerfile");
        self.framework.is_some()
            || self.tree.has("Procfile")
            || (regex!(r"(?mi)^\s*(CMD|ENTRYPOINT)\b").is_match(dockerfile)
                && self.is_built_by(dockerfile)
                && !regex!(r"(?mi)^FROM \S*(nginx|httpd|caddy|postgres|mysql)").is_match(dockerfile))
    }

    /// Whether a Dockerfile or a CI job with this text could be for the app's language.
    pub fn is_built_by(&self, text: &str) -> bool {
        self.language.tools.iter().any(|tool| text.contains(tool))
    }

    pub fn recipe(&self, declared: &Declared) -> Recipe {
        (self.language.recipe)(self, declared)
    }

    /// A path in the app's folder, as seen from the project's folder.
    pub fn show(&self, path: &str) -> String {
        tree::join(&self.folder, path)
    }

    pub fn uses(&self, dependency: &str) -> bool {
        self.dependencies.contains(dependency)
    }

    /// The first of `dependencies` that it has.
    pub fn uses_any(&self, dependencies: &[&'static str]) -> Option<&'static str> {
        dependencies.iter().copied().find(|dependency| self.uses(dependency))
    }

    /// The first dependency that matches.
    pub fn dependency(&self, pattern: &Regex) -> Option<&str> {
        self.dependencies.iter().map(String::as_str).find(|name| pattern.is_match(name))
    }

    /// Its library for the resource.
    pub fn client(&self, resource: Resource) -> Option<&str> {
        self.dependency(resource.clients())
    }

    /// Each source file's path and text, shallowest first.
    pub fn sources(&self) -> impl Iterator<Item = (&str, &str)> {
        self.sources.iter().map(|path| (path.as_str(), self.tree.text(path)))
    }

    /// The first source file that matches.
    pub fn find(&self, pattern: &Regex) -> Option<(&str, Captures<'_>)> {
        self.sources().find_map(|(path, text)| Some((path, pattern.captures(text)?)))
    }

    /// The pattern's first group, wherever it matches in the source files.
    pub fn find_all(&self, pattern: &Regex) -> Vec<String> {
        self.sources().flat_map(|(_, text)| groups(pattern, text)).collect()
    }

    /// The port that the app listens on when no variable says otherwise.
    pub fn port(&self, declared: Option<u16>) -> u16 {
        let listens = regex!(r"\.listen\(|ListenAndServe|\.(Run|Start|Listen)\(|::bind\(|\.run\(app");
        let literal = regex!(
            r#"(?x) (?: \.listen\( | ["'](?:0\.0\.0\.0|127\.0\.0\.1|localhost|\[::\])?: | [01]\],\x20
                      | \b(?:port|PORT)\b .{0,50}? ) \b([0-9]{4,5})\b"#
        );
        let servers = self.sources().filter(|(_, text)| listens.is_match(text));
        let mut ports =
            servers.flat_map(|(_, text)| groups(literal, text)).filter_map(|port| app_port(&port));
        declared.or_else(|| ports.next()).unwrap_or(self.language.default_port)
    }
}

/// Parses a port that the app could listen on: not 0, nor the port of a resource.
pub(crate) fn app_port(text: &str) -> Option<u16> {
    text.parse()
        .ok()
        .filter(|port| *port > 0 && Resource::ALL.iter().all(|it| it.port() != *port || *it == Resource::S3))
}

/// The pattern's first group in each match.
pub(crate) fn groups(pattern: &Regex, text: &str) -> Vec<String> {
    pattern.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str().to_owned())).collect()
}

/// Quotes a word for `sh`.
pub(crate) fn quoted(word: &str) -> String {
    if regex!(r"^[\w@%+:,./-][\w@%+=:,./-]*$").is_match(word) {
        return word.to_owned();
    }
    shlex::try_quote(&word.replace('\0', "")).map(Into::into).unwrap_or_default()
}

/// A manifest that is not TOML counts as empty; its own tool will say what is wrong with it.
fn toml(tree: &Tree, path: &str) -> toml::Value {
    tree.text(path).parse::<toml::Table>().unwrap_or_default().into()
}

/// The value under a dotted key.
fn at<'a>(value: &'a toml::Value, key: &str) -> Option<&'a toml::Value> {
    key.split('.').try_fold(value, |value, part| value.get(part))
}

fn keys(table: Option<&toml::Value>) -> impl Iterator<Item = &String> {
    table.and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::keys)
}
