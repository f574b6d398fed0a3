//! Where an ASGI or Flask app is made.

use regex::regex;

use crate::draft::{guessed, variable};
use crate::language::{App, Recipe, groups};
use crate::tree;

/// The names that people give the file with the app, the likeliest first.
const USUAL_FILES: &[&str] = &["asgi.py", "wsgi.py", "main.py", "app.py", "server.py", "__init__.py"];

/// A module's variable that holds the app, or its function that makes one.
pub(super) struct Entry<'a> {
    path: &'a str,
    name: &'a str,
    pub is_factory: bool,
    /// The folder that modules are named from, such as `src`, which must be on the path.
    top: &'a str,
}

impl<'a> Entry<'a> {
    /// Finds where the app is made. `class` is the framework's application class.
    pub fn find(app: &'a App, class: &str) -> Option<Self> {
        let modules =
            || app.sources().filter(|(path, _)| regex!(r"^([A-Za-z_]\w*/)*\w+\.py$").is_match(path));
        let mut classes = vec![class.to_owned()];
        let subclasses = modules()
            .flat_map(|(_, text)| regex!(r"(?m)^class (\w+)\((?:\w+\.)?(\w+)\)").captures_iter(text));
        classes.extend(subclasses.filter(|found| &found[2] == class).map(|found| found[1].to_owned()));
        let mut factories = Vec::new();
        for class in &classes {
            factories.extend(
                modules().flat_map(|(path, text)| callers(text, class).map(move |name| (path, name, true))),
            );
        }
        let assignment = regex!(r"(?m)^(\w+)(?:\s*:\s*[\w.]+)?\s*=\s*(?:\w+\.)*(\w+)\(");
        let variables = modules().flat_map(|(path, text)| {
            let assigned = assignment.captures_iter(text).map(|found| found.extract().1);
            let makes_app = |callee: &str| {
                classes.iter().any(|class| class == callee)
                    || factories.iter().any(|(_, name, _)| *name == callee)
            };
            assigned.filter(move |[_, callee]| makes_app(callee)).map(move |[name, _]| (path, name, false))
        });
        let (path, name, is_factory) =
            variables.chain(factories.iter().copied()).min_by_key(|(path, name, is_factory)| {
                let usual = USUAL_FILES.iter().position(|usual| *usual == tree::name(path));
                (*is_factory, !name.starts_with("app"), usual.unwrap_or(USUAL_FILES.len()))
            })?;
        let top = import_root(app, path);
        Some(Self { path, name, is_factory, top })
    }

    /// Such as `app.main:app`.
    pub fn address(&self) -> String {
        let path = tree::strip_folder(self.path, self.top).unwrap_or(self.path);
        let module = path.trim_end_matches(".py").trim_end_matches("/__init__");
        format!("{}:{}", module.replace('/', "."), self.name)
    }

    /// Sets `run` as the recipe's start command, and adds the app's routes.
    pub fn serve(&self, app: &App, run: String, recipe: &mut Recipe) {
        if !self.top.is_empty() {
            recipe.tools.env.push(variable("PYTHONPATH", self.top, "where the app's packages are"));
        }
        recipe.starts.push(guessed(run, format!("{} makes the app", app.show(self.path))));
        let own = if self.is_factory { "app" } else { self.name };
        let route = regex!(r#"@(\w+\.(?:get|route)\(\s*["']/[^"']*)["']\s*(?:\)|,\s*[^m\s])"#);
        let declared = groups(route, app.tree.text(self.path));
        let own_path = |found: &String| {
            let (call, path) = found.split_once(['"', '\''])?;
            (call.split('.').next() == Some(own)).then(|| path.to_owned())
        };
        recipe.routes = declared.iter().filter_map(own_path).collect();
    }
}

/// The folder from which the module at `path` is named: `src`, or the one above its outermost package.
fn import_root<'a>(app: &App, path: &'a str) -> &'a str {
    let imports = app.find_all(regex!(r"(?m)^\s*(?:from|import) (\w+)"));
    let is_imported = |folder: &&str| imports.iter().any(|module| module == tree::name(folder));
    let first = path.split('/').next().unwrap_or_default();
    let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
    let mut packages = folders.filter(|folder| app.tree.has(&format!("{folder}/__init__.py")));
    if is_imported(&first) {
        ""
    } else if first == "src" {
        packages.find(is_imported).map_or(first, tree::parent)
    } else {
        packages.next().map_or("", tree::parent)
    }
}

/// The module's functions that call `class`.
fn callers<'a>(text: &'a str, class: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let call = format!("{class}(");
    let function = regex!(r"(?m)^def (\w+)\(.*\n((?:(?:[ \t)].*)?\n?)*)");
    let text = if text.contains(&call) { text } else { "" };
    let functions = function.captures_iter(text).map(|found| found.extract().1);
    functions.filter(move |[_, body]| body.contains(&call)).map(|[name, _]| name)
}
