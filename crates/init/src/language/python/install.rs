//! Which Python, and how its packages get into `.venv`: with uv, Poetry, Pipenv or pip's files.

use regex::regex;

use super::requirements;
use crate::declared::Declared;
use crate::draft::{Guessed, Step, Tools, guessed, variable};
use crate::language::{App, at, groups, quoted, toml};

/// The minor version for a project that names none: old pins have wheels for it, and new frameworks accept it.
const DEFAULT_VERSION: u32 = 12;
/// A lower bound below this is only the oldest version that is tolerated, not one that anybody runs.
const OLDEST_LIKELY: u32 = 10;

const PASS_ENV: &[&str] = &["PATH", "UV_*", "PIP_*", "POETRY_*", "*FLAGS"];

/// Modules that a project may expect the machine to have, each with its package.
const PACKAGES: &[(&str, &str)] = &[
    ("psycopg", "'psycopg[binary]'"),
    ("psycopg2", "psycopg2-binary"),
    ("asyncpg", "asyncpg"),
    ("MySQLdb", "mysqlclient"),
    ("pymysql", "pymysql"),
    ("greenlet", "greenlet"),
    ("pkg_resources", "'setuptools<81'"),
    ("setuptools", "'setuptools<81'"),
    ("distutils", "'setuptools<81'"),
];

fn uv_lock(app: &App) -> Option<&str> {
    app.tree.nearest("uv.lock").filter(|_| app.tree.has("pyproject.toml"))
}

/// The environment's folder. A workspace has one, beside its lock file.
pub(super) fn venv(app: &App) -> String {
    uv_lock(app).map_or(".venv".into(), |lock| lock.replace("uv.lock", ".venv"))
}

pub(super) fn tools(app: &App, declared: &Declared) -> Tools {
    let tree = &app.tree;
    let Guessed { value: version, why } = version(app, declared);
    // Without `--python`, uv would download the exact patch release that the project pins.
    let pin = tree.nearest(".python-version").map_or("", |path| tree.text(path));
    let pins_patch = regex!(r"(?m)^[^#\n]*3\.[0-9]+\.[0-9]").is_match(pin);
    let python = if pins_patch { format!(" --python 3.{version}") } else { String::new() };
    let in_venv = |command: &str| format!("uv venv{python} && {command}");
    let (lists, pyproject) = (requirements::lists(tree), tree.text("pyproject.toml"));

    let (mut run, source) = if let Some(lock) = uv_lock(app) {
        (format!("uv sync --frozen{python}"), lock)
    } else if tree.has("poetry.lock") || pyproject.contains("[tool.poetry") {
        (in_venv("VIRTUAL_ENV=$PWD/.venv uvx poetry install --no-root"), "pyproject.toml")
    } else if let Some(list) = lists.first() {
        (in_venv(&format!("uv pip install -r {}", quoted(list))), list.as_str())
    } else if tree.has("Pipfile") {
        (in_venv("VIRTUAL_ENV=$PWD/.venv uvx pipenv install"), "Pipfile")
    } else if pyproject.contains("[project]") {
        (format!("uv sync{python}"), "pyproject.toml")
    } else if tree.has("setup.py") {
        (in_venv("uv pip install -e ."), "setup.py")
    } else {
        (in_venv("uv pip install django"), app.manifest.as_str())
    };
    let mut reason = format!("from {}", app.show(source));
    let missing = missing(app, version);
    if !missing.is_empty() {
        run = format!("{run} && uv pip install {}", missing.join(" "));
        reason.push_str(", with what it expects the machine to have");
    }
    Tools {
        packages: guessed(vec![format!("python=3.{version}"), "uv".into()], why),
        env: vec![variable(
            "PATH",
            format!("{}/bin:${{PATH}}", venv(app)),
            "the programs that set-up installs",
        )],
        setup: vec![guessed(Step::install(run, PASS_ENV), reason)],
        cache: Vec::new(),
    }
}

/// The commands that may install a module that Python did not find, best first. No package is installed only
/// because it has the module's name: anybody may have published that.
pub(crate) fn install_for_module(app: &App, module: &str) -> Vec<String> {
    let known = PACKAGES.iter().filter(|(name, _)| *name == module).map(|(_, package)| (*package).to_owned());
    let plain = |text: &str| text.to_lowercase().replace('_', "-");
    let lists = requirements::for_development(&app.tree)
        .filter(|path| plain(app.tree.text(path)).contains(&plain(module)));
    let lists = lists.map(|list| format!("-r {}", quoted(list)));
    let mut commands: Vec<_> = known.chain(lists).map(|what| format!("uv pip install {what}")).collect();

    let pyproject = toml(&app.tree, "pyproject.toml");
    for (key, option) in [("project.optional-dependencies", "extra"), ("dependency-groups", "group")] {
        let sets = at(&pyproject, key).and_then(|sets| sets.as_table()).into_iter().flatten();
        for (name, _) in sets.filter(|(_, set)| plain(&set.to_string()).contains(&plain(module))) {
            let install = if uv_lock(app).is_some() {
                "sync --frozen --inexact"
            } else {
                "pip install -r pyproject.toml"
            };
            commands.push(format!("uv {install} --{option} {}", quoted(name)));
        }
    }
    let own_name =
        at(&pyproject, "project.name").or(at(&pyproject, "tool.poetry.name")).and_then(|it| it.as_str());
    if own_name.is_some_and(|name| plain(name) == plain(module))
        || app.tree.has(&format!("src/{module}/__init__.py"))
    {
        commands.push("uv pip install --no-deps -e .".into());
    }
    commands
}

/// What the app needs to run and does not list.
fn missing(app: &App, version: u32) -> Vec<&'static str> {
    let has_server =
        app.uses_any(&["uvicorn", "fastapi/standard", "fastapi/all", "litestar/standard"]).is_some();
    let has_libpq = app.uses_any(&["psycopg/binary", "psycopg-binary"]).is_some();
    let in_poetry = app.tree.text("poetry.lock").contains("psycopg-binary");
    // Up to 3.11, every environment but uv's came with setuptools, and so with `pkg_resources`.
    let expects_setuptools = version < 12 && app.tree.nearest("uv.lock").is_none() && !app.uses("setuptools");
    let wanted = [
        (expects_setuptools, "'setuptools<81'"),
        (!matches!(app.framework, Some("Django" | "Flask") | None) && !has_server, "uvicorn"),
        (app.uses("psycopg") && !has_libpq && !in_poetry, "'psycopg[binary]'"),
    ];
    wanted.into_iter().filter_map(|(is_missing, package)| is_missing.then_some(package)).collect()
}

/// Python's minor version: the `13` of 3.13.
fn version(app: &App, declared: &Declared) -> Guessed<u32> {
    let minor = |pattern, text| groups(pattern, text).first()?.parse::<u32>().ok();
    let pins = [
        (".python-version", regex!(r"(?m)^[^#\n0-9]*3\.([0-9]+)")),
        ("runtime.txt", regex!(r"python-3\.([0-9]+)")),
        ("Pipfile", regex!(r#"python_(?:full_)?version\s*=\s*"3\.([0-9]+)"#)),
    ];
    for (name, pattern) in pins {
        if let Some(path) = app.tree.nearest(name)
            && let Some(version) = minor(pattern, app.tree.text(path))
        {
            return guessed(version, format!("{} names this Python", app.show(path)));
        }
    }
    if let Some(image) = declared.version(regex!(r"python:?(?:[0-9]+-)?3\.([0-9]+)"))
        && let Ok(version) = image.value.parse()
    {
        return guessed(version, format!("{} names this Python", image.why));
    }
    let pyproject = toml(&app.tree, "pyproject.toml");
    let range = ["project.requires-python", "tool.poetry.dependencies.python"].into_iter();
    let range = range.filter_map(|key| at(&pyproject, key)?.as_str()).next().unwrap_or_default().to_owned();
    // Tools write their author's version as the lower bound, and the lock file has wheels for that.
    let Some(lowest) = minor(regex!(r"(?:^|[>^~]=?|==)\s*3\.([0-9]+)"), &range) else {
        return guessed(DEFAULT_VERSION, "the project names no version of Python");
    };
    let has_no_upper_bound = regex!(r"^\s*(\^|>=)[\s0-9.]+(,\s*<\s*4.*)?$").is_match(&range);
    let version = if has_no_upper_bound { lowest.max(OLDEST_LIKELY) } else { lowest };
    guessed(version, format!("{} asks for Python {range}", app.show("pyproject.toml")))
}
