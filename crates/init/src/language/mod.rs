//! Finds the app in a project. Each language then says how such an app is installed and started.

mod go;
mod node;
mod python;
mod rust;

use std::collections::BTreeSet;

use regex::{Captures, Regex, regex};

use crate::draft::{Guessed, Step, Tools};
use crate::tree::{self, Tree};

/// How far down an app is looked for, as in `apps/shop/api`.
const MAX_DEPTH: usize = 3;

const LANGUAGES: [&Language; 5] = [&python::PYTHON, &node::NODE, &rust::RUST, &go::GO, &OTHER];

/// A Procfile says how to start an app in any language.
const OTHER: Language = Language {
    manifests: &["Procfile"],
    extensions: &["go", "js", "py", "rb", "rs", "ts"],
    frameworks: &[],
    default_port: 8080,
    dependencies: |_| BTreeSet::new(),
    recipe: |_| Recipe::default(),
};

struct Language {
    /// The files that mark a project's folder.
    manifests: &'static [&'static str],
    extensions: &'static [&'static str],
    /// A dependency and the framework that it stands for. The first that matches wins.
    frameworks: &'static [(&'static str, &'static str)],
    default_port: u16,
    dependencies: fn(&Tree) -> BTreeSet<String>,
    recipe: fn(&App) -> Recipe,
}

/// An app's code.
pub(crate) struct App {
    pub folder: String,
    /// The files as seen from `folder`.
    pub tree: Tree,
    pub manifest: &'static str,
    pub framework: Option<&'static str>,
    dependencies: BTreeSet<String>,
    sources: Vec<String>,
    language: &'static Language,
}

/// How to build, start and migrate an app, as its language's module guesses.
#[derive(Default)]
pub(crate) struct Recipe {
    pub tools: Tools,
    /// The command that serves HTTP.
    pub start: Option<Guessed<String>>,
    /// The command of the app's own migration tool.
    pub migrate: Option<Guessed<Step>>,
    pub seed: Option<Guessed<Step>>,
    /// Paths that handle `GET`. A path is listed only if the app cannot have put a prefix before it.
    pub routes: Vec<String>,
    /// Paths where the running app may offer its OpenAPI document.
    pub documents: Vec<String>,
}

/// The project's apps, the likeliest first.
pub(crate) fn apps(tree: &Tree) -> Vec<App> {
    let paths = tree.paths();
    let mut apps = Vec::new();
    for language in LANGUAGES {
        let marks = paths.iter().filter(|path| language.manifests.contains(&tree::name(path)));
        let folders = marks.filter(|path| tree::depth(path) <= MAX_DEPTH).map(|path| tree::parent(path));
        apps.extend(
            BTreeSet::from_iter(folders).into_iter().filter_map(|folder| App::new(tree, folder, language)),
        );
    }
    apps.retain(|app| app.framework.is_some() || app.tree.has("Procfile"));
    apps.sort_by_cached_key(|app| {
        let depth = if app.folder.is_empty() { 0 } else { tree::depth(&app.folder) + 1 };
        (app.framework.is_none(), crate::database::driver(app).is_none(), depth)
    });
    apps
}

impl App {
    fn new(whole: &Tree, folder: &str, language: &'static Language) -> Option<Self> {
        let tree = whole.within(folder);
        let dependencies = (language.dependencies)(&tree);
        let framework = language.frameworks.iter().find(|(name, _)| dependencies.contains(*name));
        let is_source = |path: &&str| language.extensions.contains(&tree::extension(path));
        Some(Self {
            folder: folder.to_owned(),
            manifest: tree.first(language.manifests)?,
            framework: framework.map(|(_, framework)| *framework),
            sources: tree.paths().into_iter().filter(is_source).map(str::to_owned).collect(),
            tree,
            dependencies,
            language,
        })
    }

    pub fn recipe(&self) -> Recipe {
        (self.language.recipe)(self)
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

    /// The port that the code listens on when no variable says otherwise.
    pub fn port(&self) -> u16 {
        let listens = regex!(r"\.listen\(|ListenAndServe|\.(Run|Start|Listen)\(|::bind\(|\.run\(app");
        let literal = regex!(
            r#"(?x) (?: \.listen\( | ["'](?:0\.0\.0\.0|127\.0\.0\.1|localhost|\[::\])?: | [01]\],\x20
                      | \b(?:port|PORT)\b .{0,50}? ) \b([0-9]{4,5})\b"#
        );
        let servers = self.sources().filter(|(_, text)| listens.is_match(text));
        let mut ports =
            servers.flat_map(|(_, text)| groups(literal, text)).filter_map(|port| app_port(&port));
        ports.next().unwrap_or(self.language.default_port)
    }
}

/// Parses a port that the app could listen on: not 0, nor the port of a database server.
pub(crate) fn app_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| ![0, 3306, 5432, 6379, 27017].contains(port))
}

/// The pattern's first group in each match.
pub(crate) fn groups(pattern: &Regex, text: &str) -> Vec<String> {
    pattern.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str().to_owned())).collect()
}

/// Quotes a word for `sh`.
pub(crate) fn quoted(word: &str) -> String {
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
