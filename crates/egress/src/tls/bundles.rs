//! Finds the bundles of root certificates in a view, by looking at the host folders that it is made of.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use crate::files::read_without_links;

/// Where distributions keep the real file: Debian and Alpine, Fedora, Arch, SUSE, and then older layouts.
pub const SYSTEM: [&str; 6] = [
    "etc/ssl/certs/ca-certificates.crt",
    "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "etc/ca-certificates/extracted/tls-ca-bundle.pem",
    "var/lib/ca-certificates/ca-bundle.pem",
    "etc/pki/tls/certs/ca-bundle.crt",
    "etc/ssl/cert.pem",
];
const CONDA: &str = "ssl/cacert.pem";
/// Python packages that bring their own roots.
const PYTHON: [&str; 4] =
    ["certifi/cacert.pem", "botocore/cacert.pem", "httplib2/cacerts.txt", "stripe/data/ca-certificates.crt"];

/// Large folders that hold no Python environment.
const SKIPPED_FOLDERS: [&str; 19] = [
    ".cargo",
    ".git",
    ".npm",
    ".rustup",
    "__pycache__",
    "archive-v0",
    "bin",
    "conda-meta",
    "doc",
    "etc",
    "include",
    "lib",
    "lib64",
    "locale",
    "man",
    "node_modules",
    "plugins",
    "target",
    "terminfo",
];
/// The breadth-first search stops after this many folders, so that a huge project does not slow the start.
const MAX_FOLDERS: usize = 1500;
const MAX_BUNDLE_BYTES: usize = 8 << 20;

/// A folder of the host that a view shows: an image's layer, a package set, the project, a set-up step's layer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tree {
    /// Where it is on the host.
    pub host: PathBuf,
    /// Where the view shows it.
    pub guest: PathBuf,
}

/// The bundles by their paths in the sandbox. Later trees override earlier ones.
pub fn find(trees: &[Tree], search_path: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut bundles = BTreeMap::new();
    for tree in trees {
        let mut candidates: Vec<PathBuf> =
            if tree.guest == Path::new("/") { SYSTEM.map(PathBuf::from).into() } else { vec![CONDA.into()] };
        for library in tree.libraries(search_path) {
            for python in
                tree.folders_in(&library).filter(|folder| is_named(folder, |name| name.starts_with("py")))
            {
                let packages = ["site-packages", "dist-packages"].map(|name| python.join(name));
                candidates
                    .extend(packages.iter().flat_map(|folder| PYTHON.map(|bundle| folder.join(bundle))));
            }
        }
        bundles.extend(candidates.iter().filter_map(|path| {
            Some((tree.guest.join(path), read_without_links(&tree.host, path, MAX_BUNDLE_BYTES).ok()?))
        }));
    }
    bundles
}

/// All paths here are relative to the tree. Unreadable folders are skipped, since a client could not use a
/// bundle in them either.
impl Tree {
    /// The `lib` folders of what may be Python environments.
    fn libraries(&self, search_path: &str) -> Vec<PathBuf> {
        if self.host == Path::new("/") {
            return libraries_on(search_path);
        }
        let mut libraries = Vec::new();
        let mut queue = VecDeque::from([PathBuf::new()]);
        for _ in 0..MAX_FOLDERS {
            let Some(parent) = queue.pop_front() else { break };
            for folder in self.folders_in(&parent) {
                if is_named(&folder, |name| name == "lib" || name == "lib64") {
                    libraries.push(folder);
                } else if !is_named(&folder, |name| SKIPPED_FOLDERS.contains(&name)) {
                    queue.push_back(folder);
                }
            }
        }
        libraries
    }

    fn folders_in(&self, parent: &Path) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(self.host.join(parent)).into_iter().flatten().flatten();
        let parent = parent.to_owned();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .map(move |entry| parent.join(entry.file_name()))
    }
}

/// The host's own root is too large to search, and of its Pythons only those on `PATH` matter.
fn libraries_on(search_path: &str) -> Vec<PathBuf> {
    let prefixes = search_path.split(':').filter_map(|bin| Path::new(bin).strip_prefix("/").ok()?.parent());
    BTreeSet::from_iter(prefixes)
        .iter()
        .flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")])
        .collect()
}

fn is_named(path: &Path, test: impl Fn(&str) -> bool) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(test)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CERTIFI: &str = "lib/python3.13/site-packages/certifi/cacert.pem";

    fn tree(host: &Path, guest: &str, files: &[(&str, &str)]) -> Tree {
        for (path, contents) in files {
            fs::create_dir_all(host.join(path).parent().unwrap()).unwrap();
            fs::write(host.join(path), contents).unwrap();
        }
        Tree { host: host.to_owned(), guest: guest.into() }
    }

    #[test]
    fn the_topmost_copy_of_each_bundle_is_found() {
        let folder = tempfile::tempdir().unwrap();
        let poetry = format!("root/.cache/pypoetry/virtualenvs/app/{CERTIFI}");
        let venv = format!("backend/.venv/{CERTIFI}");
        let trees = [
            tree(&folder.path().join("image"), "/", &[(SYSTEM[0], "old")]),
            tree(&folder.path().join("set-up"), "/", &[(SYSTEM[0], "new"), (&poetry, "poetry")]),
            tree(&folder.path().join("project"), "/app", &[(&venv, "venv")]),
        ];
        let expected = [
            (format!("/{}", SYSTEM[0]), "new"),
            (format!("/{poetry}"), "poetry"),
            (format!("/app/{venv}"), "venv"),
        ];
        assert_eq!(find(&trees, ""), expected.map(|(path, text)| (path.into(), text.into())).into());
    }

    #[test]
    fn a_link_brings_no_file_of_the_host_inside() {
        let folder = tempfile::tempdir().unwrap();
        let elsewhere = tree(&folder.path().join("elsewhere"), "/", &[(SYSTEM[0], "private")]);
        let image = tree(&folder.path().join("image"), "/", &[("readme", "")]);
        std::os::unix::fs::symlink(elsewhere.host.join("etc"), image.host.join("etc")).unwrap();
        assert!(find(&[image], "").is_empty());
    }
}
