//! A project's files, held in memory so that every guess is a plain function of them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use ignore::WalkBuilder;
use regex::regex;
use sandtest_spec::Decoded;

const MAX_FILES: usize = 50_000;
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: usize = 128 << 20;

/// What package managers and builds leave behind, for projects with no `.gitignore` to say so.
const GENERATED: &[&str] = &["__pycache__", "dist", "node_modules", "site-packages", "target", "vendor"];

/// Files that show which variables to set, best first. `.env` itself is never read: it has real secrets.
pub(crate) const ENV_EXAMPLES: &[&str] = &[
    ".env.test.example",
    ".env.example",
    ".env.sample",
    ".env.template",
    ".env.dist",
    ".env-example",
    "example.env",
    "sample.env",
];

/// Files by their path from one folder. Those directly in the folders above it begin with `../`.
#[derive(Debug, Default)]
pub(crate) struct Tree {
    files: BTreeMap<String, Rc<str>>,
    bytes: usize,
    /// The files and folders that could not be read.
    pub unread: Vec<String>,
}

impl Tree {
    /// Reads what git does not ignore in `dir`, and in the folders from there up to `root`.
    pub fn read(dir: &Path, root: &Path) -> Self {
        let mut tree = Self::default();
        let in_git = root.join(".git").exists();
        for (level, folder) in dir.ancestors().take_while(|folder| folder.starts_with(root)).enumerate() {
            let mut walk = WalkBuilder::new(folder);
            walk.hidden(false).ignore(false).require_git(in_git).parents(in_git);
            walk.max_depth((level > 0).then_some(1)).sort_by_file_name(Ord::cmp).filter_entry(is_source);
            for entry in walk.build() {
                let paths = match entry {
                    // A rule such as `.env*` covers the examples too, which are then committed by force.
                    Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {
                        ENV_EXAMPLES.iter().map(|name| entry.path().join(name)).collect()
                    }
                    Ok(entry) => vec![entry.into_path()],
                    Err(error) => {
                        tree.unread.push(error.to_string());
                        continue;
                    }
                };
                for path in paths {
                    let name = path.strip_prefix(folder).ok().and_then(Path::to_str);
                    // The sandbox could not follow a link out of the project either.
                    let is_inside = fs::canonicalize(&path).is_ok_and(|real| real.starts_with(root));
                    if let Some(name) = name
                        && is_inside
                        && path.is_file()
                    {
                        tree.load("../".repeat(level) + name, &path);
                    }
                }
                if tree.files.len() > MAX_FILES || tree.bytes > MAX_TOTAL_BYTES {
                    tree.unread.push("the rest of the project, which is very large".into());
                    return tree;
                }
            }
        }
        tree
    }

    #[cfg(test)]
    pub fn of(files: &[(&str, &str)]) -> Self {
        let mut tree = Self::default();
        files.iter().for_each(|(path, text)| tree.insert((*path).to_owned(), text));
        tree
    }

    fn load(&mut self, name: String, path: &Path) {
        let mut bytes = Vec::new();
        if needs_text(&name)
            && let Err(error) =
                File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        {
            self.unread.push(format!("{name}: {error}"));
        }
        // Invalid bytes are tolerated, because the guesses only look for ASCII.
        self.insert(name, &Decoded::new(&bytes).with_line_feeds().text);
    }

    /// Code that is commented out says nothing about the project, so it is dropped here.
    fn insert(&mut self, path: String, text: &str) {
        let comment = match extension(&path) {
            "py" | "txt" | "ini" => Some("#"),
            "js" | "cjs" | "mjs" | "ts" | "rs" | "go" | "prisma" => Some("//"),
            _ => None,
        };
        let is_code = |line: &&str| comment.is_none_or(|mark| !line.trim_start().starts_with(mark));
        let text: String = text.split_inclusive('\n').filter(is_code).collect();
        self.bytes += text.len();
        // A file with a backslash or a control character in its name is dropped, because no glob can name it.
        if !path.contains(|c: char| c == '\\' || c.is_control()) {
            self.files.insert(path, text.into());
        }
    }

    /// The same files as seen from one of its folders.
    pub fn within(&self, folder: &str) -> Self {
        let seen_from_there = |path: &str| {
            if let Some(inside) = strip_folder(path, folder) {
                return Some(inside.to_owned());
            }
            let (above, own) = (depth(folder) + 1, parent(path));
            match own {
                _ if own.is_empty() || path.starts_with("../") => Some("../".repeat(above) + path),
                _ => strip_folder(folder, own).map(|rest| "../".repeat(depth(rest) + 1) + name(path)),
            }
        };
        let files = self.files.iter().filter_map(|(path, text)| Some((seen_from_there(path)?, text.clone())));
        Self { files: files.collect(), ..Self::default() }
    }

    pub fn has(&self, path: &str) -> bool {
        self.files.contains_key(path)
    }

    /// A file's text, which is empty if there is no such file.
    pub fn text(&self, path: &str) -> &str {
        self.files.get(path).map_or("", |text| text)
    }

    /// The first of `paths` that exists.
    pub fn first<'a>(&self, paths: &[&'a str]) -> Option<&'a str> {
        paths.iter().copied().find(|path| self.has(path))
    }

    /// The nearest file of this name in this folder or above, such as a workspace's lock file.
    pub fn nearest(&self, wanted: &str) -> Option<&str> {
        let matches = |path: &&String| path.trim_start_matches("../") == wanted;
        self.files.keys().filter(matches).min_by_key(|path| path.len()).map(String::as_str)
    }

    /// The files here and below, shallowest first, without tests, examples and documentation.
    pub fn paths(&self) -> Vec<&str> {
        let excluded = regex!(
            r"^\.\./|(^|/)((__tests__|e2e|examples?|fixtures|spec|testdata|tests?)/|test_|conftest)|[._](spec|test)\.\w+$"
        );
        let mut paths: Vec<_> = self.files.keys().map(String::as_str).collect();
        paths.retain(|path| !excluded.is_match(path));
        paths.sort_by_key(|path| depth(path));
        paths
    }
}

fn is_source(entry: &ignore::DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_generated = || {
        (name.starts_with('.') && name != ".sqlx")
            || GENERATED.contains(&&*name)
            || entry.path().join("pyvenv.cfg").exists()
    };
    !(entry.file_type().is_some_and(|kind| kind.is_dir()) && is_generated())
}

/// Whether a guess may depend on the file's text, and not only on its existence.
fn needs_text(path: &str) -> bool {
    let pattern = regex!(
        r"(?x) \.(py|[cm]?js|ts|rs|go|rb|prisma|toml|ini|mod|txt)$
        | ^(package\.json|yarn\.lock|Procfile|Dockerfile|\.nvmrc|\.(node|python)-version)$
        | (?i:openapi|swagger).*\.(json|ya?ml)$"
    );
    pattern.is_match(name(path)) || is_env_example(path)
}

/// Whether it is one of [`ENV_EXAMPLES`], or a variant such as `env-example-postgres`.
pub(crate) fn is_env_example(path: &str) -> bool {
    ENV_EXAMPLES.contains(&name(path)) || regex!(r"^\.?env[.-](example|sample)").is_match(name(path))
}

pub(crate) fn name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

pub(crate) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub(crate) fn extension(path: &str) -> &str {
    name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

pub(crate) fn depth(path: &str) -> usize {
    path.matches('/').count()
}

/// The rest of `path`, if it is in `folder`. Every path is in the folder with no name.
pub(crate) fn strip_folder<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

/// Joins two paths, and folds away the `./` and `../` with which the second begins.
pub(crate) fn join(folder: &str, path: &str) -> String {
    let path = path.trim_start_matches("./");
    match path.strip_prefix("../") {
        _ if folder.is_empty() => path.to_owned(),
        Some(rest) if name(folder) != ".." => join(parent(folder), rest),
        _ => format!("{folder}/{path}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_sees_its_own_files_and_those_directly_above_it() {
        let paths = ["../top", "lock", "apps/lock", "apps/api/src/x", "apps/api2/x", "apps/web/x"];
        let tree = Tree::of(&paths.map(|path| (path, ""))).within("apps/api");
        assert_eq!(Vec::from_iter(tree.files.keys()), ["../../../top", "../../lock", "../lock", "src/x"]);
        assert_eq!((tree.nearest("lock"), tree.nearest("x")), (Some("../lock"), None));
        assert_eq!(tree.paths(), ["src/x"]);
    }

    #[test]
    fn joining_folds_dots() {
        let cases =
            [("a/b", "../c", "a/c"), ("a", "../../c", "../c"), ("..", "../c", "../../c"), ("", "./c", "c")];
        for (folder, path, joined) in cases {
            assert_eq!(join(folder, path), joined);
        }
    }
}
