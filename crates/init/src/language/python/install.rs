//! Which Python, and how its packages get into `.venv`: with uv, Poetry or pip's files.

use std::collections::BTreeSet;

use regex::regex;

use crate::draft::{Guessed, Step, Tools, guessed, variable};
use crate::language::{App, at, groups, keys, quoted, toml};
use crate::tree::{self, Tree};

/// The minor version for a project that names none: old pins have wheels for it, and new frameworks accept it.
const DEFAULT_VERSION: u32 = 12;
/// A lower bound below this is only the oldest version that is tolerated, not one that anybody runs.
const OLDEST_LIKELY: u32 = 10;

/// Where pip's lists are kept, best first.
const REQUIREMENTS: &[&str] = &[
    "requirements.txt",
    "requirements/local.txt",
    "requirements/dev.txt",
    "requirements/base.txt",
    "../requirements.txt",
];

/// The packages in lower case, and their extras as `psycopg/binary`.
pub(super) fn dependencies(tree: &Tree) -> BTreeSet<String> {
    let pyproject = toml(tree, "pyproject.toml");
    let declared =
        at(&pyproject, "project.dependencies").and_then(|list| list.as_array()).into_iter().flatten();
    let mut lines: Vec<&str> = declared.filter_map(|line| line.as_str()).collect();
    lines.extend(keys(at(&pyproject, "tool.poetry.dependencies")).map(String::as_str));
    lines.extend(requirements(tree).iter().flat_map(|path| tree.text(path).lines()));

    let mut found = BTreeSet::new();
    for line in lines.iter().map(|line| line.trim().to_lowercase().replace('_', "-")) {
        let Some(parts) = regex!(r"^([a-z0-9][a-z0-9.-]*)\s*(?:\[(.*?)\])?").captures(&line) else {
            continue;
        };
        let extras = parts.get(2).into_iter().flat_map(|extras| extras.as_str().split(','));
        found.extend(extras.map(|extra| format!("{}/{}", &parts[1], extra.trim())));
        found.insert(parts[1].to_owned());
    }
    // Django may be only an indirect dependency.
    if tree.text("manage.py").contains("django") {
        found.insert("django".into());
    }
    found
}

/// Pip's requirements file, followed by the files that it includes.
fn requirements(tree: &Tree) -> Vec<String> {
    let mut files = Vec::from_iter(tree.first(REQUIREMENTS).map(str::to_owned));
    let mut read = 0;
    while let Some(file) = files.get(read).cloned() {
        for included in
            groups(regex!(r"(?m)^(?:-[rc]|--requirement|--constraint)[ =]*(\S+)"), tree.text(&file))
        {
            let path = tree::join(tree::parent(&file), &included);
            if tree.has(&path) && !files.contains(&path) {
                files.push(path);
            }
        }
        read += 1;
    }
    files
}

pub(super) fn tools(app: &App) -> Tools {
    let tree = &app.tree;
    let Guessed { value: version, why } = version(app);
    let mut packages = vec![format!("python=3.{version}"), "uv".into()];
    // Without `--python`, uv would download the exact patch release that the project pins.
    let pin = tree.nearest(".python-version").map_or("", |path| tree.text(path));
    let pins_patch = regex!(r"(?m)^[^#\n]*3\.[0-9]+\.[0-9]").is_match(pin);
    let python = if pins_patch { format!(" --python 3.{version}") } else { String::new() };
    let (lists, pyproject) = (requirements(tree), tree.text("pyproject.toml"));
    let uv_lock = if pyproject.is_empty() { None } else { tree.nearest("uv.lock") };

    let mut venv = ".venv".to_owned();
    let (mut run, inputs) = if let Some(lock) = uv_lock {
        // A workspace has one environment, beside its lock file.
        venv = lock.replace("uv.lock", ".venv");
        (format!("uv sync --frozen{python}"), vec![lock, "pyproject.toml"])
    } else if tree.has("poetry.lock") || pyproject.contains("[tool.poetry") {
        let inputs = ["poetry.lock", "pyproject.toml"].into_iter().filter(|path| tree.has(path)).collect();
        (format!("uv venv{python} && VIRTUAL_ENV=$PWD/.venv uvx poetry install --no-root"), inputs)
    } else if let Some(list) = lists.first() {
        let run = format!("uv venv{python} && uv pip install -r {}", quoted(list));
        (run, lists.iter().map(String::as_str).collect())
    } else if !pyproject.is_empty() {
        (format!("uv sync{python}"), vec!["pyproject.toml"])
    } else {
        (format!("uv venv{python} && uv pip install django"), vec!["manage.py"])
    };
    let mut reason = format!("from {}", app.show(inputs[0]));
    let missing = missing(app, version);
    if !missing.is_empty() {
        run = format!("{run} && uv pip install {}", missing.join(" "));
        reason.push_str(", with what it expects the machine to have");
    }
    if app.uses("psycopg2") {
        // psycopg2 is compiled as it is installed, which needs libpq.
        packages.push("libpq".into());
    }
    Tools {
        packages: guessed(packages, why),
        env: vec![variable("PATH", format!("{venv}/bin:${{PATH}}"), "the programs that set-up installs")],
        setup: vec![guessed(Step::reading(run, inputs), reason)],
        cache: Vec::new(),
    }
}

/// What the app needs to run and does not list.
fn missing(app: &App, version: u32) -> Vec<&'static str> {
    let has_server = app.uses_any(&["uvicorn", "fastapi/standard", "fastapi/all"]).is_some();
    let has_libpq = app.uses_any(&["psycopg/binary", "psycopg-binary"]).is_some();
    let in_poetry = app.tree.text("poetry.lock").contains("psycopg-binary");
    // Up to 3.11, every environment but uv's came with setuptools, and so with `pkg_resources`.
    let expects_setuptools = version < 12 && app.tree.nearest("uv.lock").is_none() && !app.uses("setuptools");
    let wanted = [
        (expects_setuptools, "'setuptools<81'"),
        (app.framework == Some("FastAPI") && !has_server, "uvicorn"),
        (app.uses("psycopg") && !has_libpq && !in_poetry, "'psycopg[binary]'"),
    ];
    wanted.into_iter().filter_map(|(is_missing, package)| is_missing.then_some(package)).collect()
}

/// Python's minor version: the `13` of 3.13.
fn version(app: &App) -> Guessed<u32> {
    let minor = |pattern, text| groups(pattern, text).first()?.parse::<u32>().ok();
    let pins = [
        (".python-version", regex!(r"(?m)^[^#\n0-9]*3\.([0-9]+)")),
        ("runtime.txt", regex!(r"python-3\.([0-9]+)")),
        ("Dockerfile", regex!(r"(?mi)^FROM .*python:?3\.([0-9]+)")),
    ];
    for (name, pattern) in pins {
        if let Some(path) = app.tree.nearest(name)
            && let Some(version) = minor(pattern, app.tree.text(path))
        {
            return guessed(version, format!("{} names this Python", app.show(path)));
        }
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
