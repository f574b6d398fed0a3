//! What a Python project depends on.

use std::collections::BTreeSet;

use regex::regex;

use crate::language::{at, groups, keys, toml};
use crate::tree::{self, Tree};

/// Where pip's lists are kept, best first.
const REQUIREMENTS: &[&str] = &[
    "requirements.txt",
    "requirements/local.txt",
    "requirements/dev.txt",
    "requirements/development.txt",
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
    let pipfile = toml(tree, "Pipfile");
    lines.extend(keys(pipfile.get("packages")).map(String::as_str));
    let setup = [tree.text("setup.py"), tree.text("setup.cfg")].join("\n");
    let required =
        groups(regex!(r"install_requires\s*=\s*(\[(?s:.*?)\]\s*[,)]\s*\n|(?:\n[ \t]+.*)+)"), &setup).concat();
    lines.extend(required.split(['"', '\'', '\n']));
    lines.extend(lists(tree).iter().flat_map(|path| tree.text(path).lines()));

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
pub(super) fn lists(tree: &Tree) -> Vec<String> {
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

/// Pip's lists of what only developers need.
pub(super) fn for_development(tree: &Tree) -> impl Iterator<Item = &str> {
    let named = regex!(r"^(requirements[/._-](dev|test|local)\w*|(dev|test)\w*[._-]requirements)\.txt$");
    tree.all_paths().filter(|path| named.is_match(path))
}

/// The other members of a uv workspace that the package in `folder` depends on.
pub(super) fn local_packages(whole: &Tree, folder: &str) -> Vec<String> {
    let needed = dependencies(&whole.within(folder));
    let is_needed = |path: &&str| {
        let name =
            at(&toml(whole, path), "project.name").and_then(|name| name.as_str()).map(str::to_lowercase);
        name.is_some_and(|name| needed.contains(&name.replace('_', "-")))
    };
    let manifests = whole.paths().into_iter().filter(|path| tree::name(path) == "pyproject.toml");
    manifests
        .filter(is_needed)
        .map(tree::parent)
        .filter(|it| !it.is_empty() && *it != folder)
        .map(str::to_owned)
        .collect()
}
