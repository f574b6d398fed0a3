//! Python projects.

mod django;
mod entry;
mod install;

use regex::regex;

use self::entry::Entry;
use super::{App, Language, Recipe, quoted};
use crate::draft::{Guessed, Step, guessed, variable};
use crate::tree;

pub(super) const PYTHON: Language = Language {
    manifests: &["pyproject.toml", "requirements.txt", "manage.py"],
    extensions: &["py"],
    frameworks: &[("django", "Django"), ("fastapi", "FastAPI"), ("flask", "Flask")],
    default_port: 8000,
    dependencies: install::dependencies,
    recipe,
};

fn recipe(app: &App) -> Recipe {
    let mut recipe = Recipe { tools: install::tools(app), migrate: alembic(app), ..Recipe::default() };
    match app.framework {
        Some("Django") => django::describe(app, &mut recipe),
        Some("FastAPI") => fastapi(app, &mut recipe),
        Some("Flask") => flask(app, &mut recipe),
        _ => {}
    }
    recipe
}

fn fastapi(app: &App, recipe: &mut Recipe) {
    let Some(entry) = Entry::find(app, "FastAPI") else { return };
    let factory = if entry.is_factory { " --factory" } else { "" };
    entry.serve(app, format!("uvicorn {}{factory} --port $PORT", entry.address()), recipe);
    // The documentation page is tried too, because it links to the document wherever that has been moved.
    let moved = app.find_all(regex!(r#"\b(?:openapi|docs)_url\s*=\s*["'](/[\w./-]*)["']"#));
    recipe.documents = moved.into_iter().chain(["/openapi.json".into(), "/docs".into()]).collect();
}

fn flask(app: &App, recipe: &mut Recipe) {
    let Some(entry) = Entry::find(app, "Flask") else { return };
    recipe.tools.env.push(variable("FLASK_APP", entry.address(), "where `flask` finds the app"));
    entry.serve(app, "flask run --port $PORT --no-reload".into(), recipe);
    if app.uses("flask-smorest") {
        recipe.documents.push("/openapi.json".into());
    }
}

fn alembic(app: &App) -> Option<Guessed<Step>> {
    let paths = app.tree.paths();
    let scripts =
        paths.iter().find(|path| tree::name(path) == "env.py" && app.tree.text(path).contains("alembic"));
    let scripts = tree::parent(scripts?);
    if app.uses("flask-migrate") {
        let place =
            if scripts == "migrations" { String::new() } else { format!(" --directory={}", quoted(scripts)) };
        let step = Step::reading(format!("flask db upgrade{place}"), [scripts]);
        return Some(guessed(step, format!("Flask-Migrate, from {}", app.show(scripts))));
    }
    let in_pyproject = app.tree.text("pyproject.toml").contains("[tool.alembic]").then_some("pyproject.toml");
    let settings = paths.iter().copied().find(|path| tree::name(path) == "alembic.ini").or(in_pyproject)?;
    let place =
        if tree::depth(settings) == 0 { String::new() } else { format!(" --config={}", quoted(settings)) };
    // Unlike `alembic`, this puts the working directory on the path, where `env.py` expects the app.
    let run = format!("python -m alembic{place} upgrade head");
    Some(guessed(Step::reading(run, [settings, scripts]), format!("Alembic, from {}", app.show(settings))))
}
