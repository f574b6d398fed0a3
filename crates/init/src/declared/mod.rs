//! What a project already says about running its app: in Compose files, CI, a Dockerfile and the like.

mod ci;
mod compose;
mod devcontainer;
mod dockerfile;
mod makefile;
pub(crate) mod procfile;

use regex::regex;
use sandtest_spec::config::Environment;
use serde_json::Value;

use crate::draft::{Guessed, guessed};
use crate::language::{App, app_port, groups};
use crate::resource::Resource;
use crate::tree::{self, Tree};

#[derive(Debug, Default)]
pub(crate) struct Declared {
    /// What runs beside the app.
    pub containers: Vec<Guessed<Container>>,
    /// The app's variables, by the file that sets them.
    pub env: Vec<Guessed<Environment>>,
    /// The images that the app is built and run in.
    pub images: Vec<Guessed<String>>,
    /// Commands that start the app, best first.
    pub starts: Vec<Guessed<String>>,
    /// The app's other processes, by name.
    pub workers: Vec<(String, Guessed<String>)>,
    pub migrate: Option<Guessed<String>>,
    /// The commands that prepare the app's image or its development container.
    pub builds: Vec<Guessed<String>>,
    /// The commands that CI runs.
    pub ci_commands: Vec<String>,
    /// Files that are copied to another name, each with that name.
    pub copies: Vec<(String, String)>,
    pub port: Option<u16>,
    /// The path of the health check.
    pub health: Option<String>,
    /// The files that could not be parsed, each with its problem.
    pub broken: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Container {
    pub name: String,
    pub image: String,
    pub args: Vec<String>,
    pub env: Environment,
    pub port: Option<u16>,
    /// Whether the app is said to depend on it.
    pub is_needed: bool,
}

impl Container {
    pub fn resource(&self) -> Option<Resource> {
        Resource::of_image(&self.image)
    }
}

impl Declared {
    /// Reads the files that are about `app`. `tree` is the whole project.
    pub fn read(tree: &Tree, app: &App) -> Self {
        let mut declared = Self::default();
        procfile::read(app, &mut declared);
        let dockerfile = compose::read(tree, app, &mut declared);
        dockerfile::read(tree, app, dockerfile, &mut declared);
        devcontainer::read(tree, app, &mut declared);
        ci::read(tree, app, &mut declared);
        makefile::read(app, &mut declared);
        let commands = declared.builds.iter().map(|build| &build.value).chain(&declared.ci_commands);
        let copies =
            commands.flat_map(|command| regex!(r"^(?:cp|mv)(?: -\w+)* (\S+) (\S+)$").captures(command));
        declared.copies.extend(copies.map(|found| (found[1].to_owned(), found[2].to_owned())));
        declared
    }

    /// The version in the tag of the first image that matches. It is the pattern's first group.
    pub fn version(&self, pattern: &regex::Regex) -> Option<Guessed<String>> {
        self.images.iter().find_map(|image| Some(guessed(groups(pattern, &image.value).pop()?, &image.why)))
    }

    /// The packages that are installed with a system's package manager.
    pub fn system_packages(&self) -> impl Iterator<Item = &str> {
        let commands = self.builds.iter().map(|build| &build.value).chain(&self.ci_commands);
        let installs = regex!(r"\b(apt|apt-get|apk|dnf|yum)\b.*\b(install|add)\b");
        commands.filter(|command| installs.is_match(command)).flat_map(|command| command.split_whitespace())
    }

    fn yaml(&mut self, tree: &Tree, path: &str) -> Value {
        serde_saphyr::from_str(tree.text(path)).unwrap_or_else(|error| {
            self.broken.push(format!("{path}: {}", crate::first_line(error)));
            Value::Null
        })
    }

    fn add_builds(&mut self, script: &str, path: &str) {
        self.builds.extend(commands(script).into_iter().map(|command| guessed(command, path)));
    }

    /// Takes the path and the port from a command that checks the app's health.
    fn add_health_check(&mut self, command: &str) {
        let url = regex!(r"(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::([0-9]+|\$\{[^}]*\}|\$\w+))?(/[\w./-]*)");
        if let Some(found) = url.captures(command) {
            self.port = self.port.or(found.get(1).and_then(|port| app_port(port.as_str())));
            self.health.get_or_insert_with(|| found[2].to_owned());
        }
    }
}

/// Whether the file is in the app's folder, above it, or in a folder for such files in one of those.
fn is_near(path: &str, app: &App) -> bool {
    let own = regex!(r"(^|/)(\.devcontainer|\.?docker|compose|deploy\w*|dev|infra\w*)(/[^/]+)?$");
    let folder = own.replace(tree::parent(path), "");
    folder == app.folder || tree::strip_folder(&app.folder, &folder).is_some()
}

/// The simple commands of a shell script.
fn commands(script: &str) -> Vec<String> {
    let joined = regex!(r"\\[ \t]*\n").replace_all(script, " ");
    let parts =
        regex!(r"&&|[;\n]").split(&joined).map(|part| Vec::from_iter(part.split_whitespace()).join(" "));
    parts.filter(|command| !command.is_empty() && !command.starts_with('#')).collect()
}

/// A scalar as text.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

/// The entries of a map, or none if `value` is something else.
fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A command that is a string or a list of words, as a script.
fn script(command: &Value) -> Option<String> {
    text(command).or_else(|| join_words(&Vec::from_iter(items(command).iter().filter_map(text))))
}

fn join_words(words: &[String]) -> Option<String> {
    let script = match words {
        [] => return None,
        [shell, option, script] if shell.ends_with("sh") && option == "-c" => script.clone(),
        _ => Vec::from_iter(words.iter().map(|word| crate::language::quoted(word))).join(" "),
    };
    Some(script)
}

/// Variables that are a map, or a list of `NAME=VALUE`. One whose value comes from elsewhere is left out.
fn variables(env: &Value) -> Environment {
    let listed = items(env).iter().filter_map(Value::as_str).filter_map(|item| item.split_once('='));
    let listed = listed.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let all = entries(env).filter_map(|(name, value)| Some((name.clone(), text(value)?))).chain(listed);
    let is_name = regex!(r"^[A-Za-z_][A-Za-z0-9_.]*$");
    let usable = all.filter(|(name, value)| is_name.is_match(name) && !value.contains('\0'));
    usable.filter_map(|(name, value)| Some((name, with_defaults(&value)?))).collect()
}

/// `text` with each `${NAME:-default}` replaced by its default, or `None` if it needs a variable.
fn with_defaults(text: &str) -> Option<String> {
    let filled = regex!(r"\$\{\w+:?-([^{}]*)\}").replace_all(text, "$1");
    (!filled.replace("$$", "").contains('$')).then(|| filled.replace("$$", "$"))
}

/// An image's name. A tag that comes from a variable is dropped.
fn image(value: &Value) -> Option<String> {
    let written = value.as_str()?;
    with_defaults(written).or_else(|| with_defaults(written.split(':').next()?))
}

/// The port inside the container, from the first of its `ports`.
fn inner_port(ports: &Value) -> Option<u16> {
    let first = items(ports).first()?;
    let mapping = text(first).or_else(|| text(&first["target"]))?;
    let inner = groups(regex!(r"([0-9]+)\}?(?:/tcp)?$"), &mapping).pop()?;
    inner.parse().ok().filter(|port| *port > 0)
}
