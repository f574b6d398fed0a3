//! Python projects.

mod django;
mod entry;
mod install;
mod requirements;

use regex::regex;

use self::entry::Entry;
pub(crate) use self::install::install_for_module;
use super::{App, Language, Recipe, groups, quoted};
use crate::declared::Declared;
use crate::draft::{Guessed, Step, Suite, guessed, variable};
use crate::tree;

pub(super) const PYTHON: Language = Language {
    manifests: &["pyproject.toml", "requirements.txt", "Pipfile", "setup.py", "manage.py"],
    extensions: &["py"],
    tools: &["python", "pip", "uv ", "poetry"],
    frameworks: &[
        ("django", "Django"),
        ("fastapi", "FastAPI"),
        ("litestar", "Litestar"),
        ("flask", "Flask"),
        ("quart", "Quart"),
        ("starlette", "Starlette"),
    ],
    default_port: 8000,
    dependencies: requirements::dependencies,
    local_packages: requirements::local_packages,
    recipe,
};

fn recipe(app: &App, declared: &Declared) -> Recipe {
    let (tools, migrate) = (install::tools(app, declared), alembic(app));
    let mut recipe = Recipe { tools, migrate, suite: suite(app), ..Recipe::default() };
    match app.framework {
        Some("Django") => django::describe(app, &mut recipe),
        Some("Flask") => flask(app, &mut recipe),
        Some(class) => asgi(app, class, &mut recipe),
        None => {}
    }
    let is_build = regex!(
        r"^(\w+=\S+ )*(pybabel compile|(python3? )?(\./)?manage\.py (co|build)|flask (assets|translate))"
    );
    let builds = declared.builds.iter().filter(|command| is_build.is_match(&command.value));
    let step = |command: &Guessed<String>| {
        guessed(Step::new(&command.value).with_postgres(), format!("from {}", command.why))
    };
    recipe.optional_builds = builds.map(step).collect();
    recipe
}

/// `class` is the framework's name, which its application class shares.
fn asgi(app: &App, class: &str, recipe: &mut Recipe) {
    let Some(entry) = Entry::find(app, class) else { return };
    let factory = if entry.is_factory { " --factory" } else { "" };
    entry.serve(app, format!("uvicorn {}{factory} --port $PORT", entry.address()), recipe);
    if class == "FastAPI" {
        // The documentation page is tried too, because it links to the document wherever that has been moved.
        let moved = app.find_all(regex!(r#"\b(?:openapi|docs)_url\s*=\s*["'](/[\w./-]*)["']"#));
        recipe.documents = moved.into_iter().chain(["/openapi.json".into(), "/docs".into()]).collect();
    } else if class == "Litestar" {
        recipe.documents.push("/schema/openapi.json".into());
        if app.uses_any(&["advanced-alchemy", "litestar/sqlalchemy"]).is_some() && !recipe.migrate.is_empty()
        {
            let upgrade =
                Step::new(format!("litestar --app {} database upgrade --no-prompt", entry.address()));
            recipe.migrate.insert(0, guessed(upgrade, "Litestar's own, which configures Alembic"));
        }
    }
}

fn flask(app: &App, recipe: &mut Recipe) {
    let Some(entry) = Entry::find(app, "Flask") else { return };
    recipe.tools.env.push(variable("FLASK_APP", entry.address(), "where `flask` finds the app"));
    entry.serve(app, "flask run --port $PORT --no-reload".into(), recipe);
    if app.uses("flask-smorest") {
        recipe.documents.push("/openapi.json".into());
    }
}

fn alembic(app: &App) -> Vec<Guessed<Step>> {
    let mut environments =
        app.sources().filter(|(path, text)| tree::name(path) == "env.py" && text.contains("alembic"));
    let Some(scripts) = environments.next().map(|(path, _)| tree::parent(path)) else { return Vec::new() };
    if app.uses("flask-migrate") {
        let place =
            if scripts == "migrations" { String::new() } else { format!(" --directory={}", quoted(scripts)) };
        return vec![guessed(
            Step::new(format!("flask db upgrade{place}")),
            format!("Flask-Migrate, from {}", app.show(scripts)),
        )];
    }
    let in_pyproject = app.tree.text("pyproject.toml").contains("[tool.alembic]").then_some("pyproject.toml");
    let own_file =
        app.tree.all_paths().filter(|path| tree::name(path) == "alembic.ini").min_by_key(|path| path.len());
    let Some(settings) = own_file.or(in_pyproject) else { return Vec::new() };
    let why = format!("Alembic, from {}", app.show(settings));
    // Unlike `alembic`, `python -m` puts the working directory on the path, where `env.py` expects the app.
    let folder = tree::parent(settings);
    if folder.is_empty() {
        return vec![guessed(Step::new("python -m alembic upgrade head"), why)];
    }
    let python = tree::relative(folder, &format!("{}/bin/python", install::venv(app)));
    let beside =
        Step { folder: folder.into(), ..Step::new(format!("{} -m alembic upgrade head", quoted(&python))) };
    let above = Step::new(format!("python -m alembic --config={} upgrade head", quoted(settings)));
    // `script_location` starts from the working directory, which shows where the project runs Alembic.
    let location = groups(regex!(r"(?m)^script_location\s*=\s*(\S+)"), app.tree.text(settings)).concat();
    let steps = if tree::join(folder, &location) == scripts { [beside, above] } else { [above, beside] };
    steps.map(|step| guessed(step, &why)).into()
}

fn suite(app: &App) -> Option<Suite> {
    let has_tests =
        app.tree.all_paths().any(|path| regex!(r"(^|/)(test_\w+|\w+_test|tests)\.py$").is_match(path));
    let list = requirements::for_development(&app.tree).find(|path| app.tree.text(path).contains("pytest"));
    let is_declared = ["pyproject.toml", "Pipfile"].iter().any(|path| app.tree.text(path).contains("pytest"));
    if has_tests && (list.is_some() || is_declared || app.uses("pytest")) {
        let install = match list {
            _ if app.uses("pytest") => None,
            Some(list) => Some(format!("uv pip install -r {}", quoted(list))),
            None => Some("uv pip install pytest".into()),
        };
        let run = "python -m pytest --junitxml /tmp/pytest.xml".into();
        return Some(Suite { name: "pytest", run, junit: Some("/tmp/pytest.xml"), install });
    }
    let run = "python manage.py test --noinput".into();
    (has_tests && app.tree.has("manage.py")).then(|| Suite { name: "django", run, ..Suite::default() })
}
