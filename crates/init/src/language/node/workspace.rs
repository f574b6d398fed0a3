//! Workspaces of npm, pnpm, Yarn and Bun.

use std::collections::{BTreeMap, BTreeSet};

use super::manifest;
use crate::tree::{self, Tree};

/// The workspace's top folder as seen from the package, which is the empty path if it is in none.
pub(super) fn root(tree: &Tree) -> String {
    let is_root = |folder: &String| {
        tree.has(&format!("{folder}pnpm-workspace.yaml"))
            || !manifest(tree, folder.trim_end_matches('/'))["workspaces"].is_null()
    };
    (0..=super::super::MAX_DEPTH).map(|level| "../".repeat(level)).find(is_root).unwrap_or_default()
}

pub(super) fn local_packages(whole: &Tree, folder: &str) -> Vec<String> {
    if root(&whole.within(folder)).is_empty() {
        return Vec::new();
    }
    let manifests = whole.paths().into_iter().filter(|path| tree::name(path) == "package.json");
    let named = |folder| Some((manifest(whole, folder)["name"].as_str()?.to_owned(), folder));
    let members: BTreeMap<_, _> =
        manifests.map(tree::parent).filter(|it| !it.is_empty()).filter_map(named).collect();
    let mut ordered = Vec::new();
    visit(whole, folder, &members, &mut BTreeSet::new(), &mut ordered);
    ordered.pop();
    ordered
}

/// Adds `folder` to `ordered`, after the members that it needs.
fn visit<'a>(
    whole: &Tree,
    folder: &'a str,
    members: &BTreeMap<String, &'a str>,
    seen: &mut BTreeSet<&'a str>,
    ordered: &mut Vec<String>,
) {
    if !seen.insert(folder) {
        return;
    }
    let manifest = manifest(whole, folder);
    let tables = ["dependencies", "devDependencies"].map(|key| manifest[key].as_object());
    for member in tables.into_iter().flatten().flatten().filter_map(|(name, _)| members.get(name)) {
        visit(whole, member, members, seen, ordered);
    }
    ordered.push(folder.to_owned());
}
