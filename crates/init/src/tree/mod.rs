//! A project's files, held in memory so that every guess is a plain function of them.

mod path;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use ignore::WalkBuilder;
use regex::regex;
use sandtest_spec::Decoded;

pub(crate) use self::path::{depth, extension, join, name, parent, relative, strip_folder};

const MAX_FILES: usize = 50_000;
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: usize = 128 << 20;

/// What package managers and builds leave behind, for projects with no `.gitignore` to say so.
const GENERATED: &[&str] = &["__pycache__", "dist", "node_modules", "site-packages", "target", "vendor"];

/// The hidden folders that say something about how the project is run.
const TELLING: &[&str] = &[".devcontainer", ".docker", ".github", ".sqlx"];

/// Files that show which variables to set, best first. `.env` itself is never read: it has real secrets.
pub(crate) const ENV_EXAMPLES: &[&str] = &[
    ".env.test.example",
    ".env.example",
    ".env.sample",
    ".env.template",
    ".env.dist",
    ".env-example",
    ".env.local.example",
    ".example.env",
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
            "py" | "txt" | "ini" | "rb" | "ex" | "exs" | "properties" => Some("#"),
            "js" | "cjs" | "mjs" | "ts" | "mts" | "rs" | "go" | "prisma" | "php" | "java" | "kt" | "cs" => {
                Some("//")
            }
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

    /// Adds the files of `whole` that are in `other`, as seen from `own`, and returns their paths.
    pub fn include(&mut self, whole: &Self, own: &str, other: &str) -> Vec<String> {
        let inside = whole.paths().into_iter().filter(|path| strip_folder(path, other).is_some());
        let files: Vec<_> = inside.map(|path| (relative(own, path), whole.files[path].clone())).collect();
        self.files.extend(files.clone());
        files.into_iter().map(|(path, _)| path).collect()
    }

    /// Every file, tests and those above too.
    pub fn all_paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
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
        (name.starts_with('.') && !TELLING.contains(&&*name))
            || GENERATED.contains(&&*name)
            || entry.path().join("pyvenv.cfg").exists()
    };
    !(entry.file_type().is_some_and(|kind| kind.is_dir()) && is_generated())
}

/// Whether a guess may depend on the file's text, and not only on its existence.
fn needs_text(path: &str) -> bool {
    let pattern = regex!(
        r"(?x) \.(py|[cm]?[jt]s|rs|go|rb|php|java|kts?|exs?|cs|prisma|toml|ini|cfg|mod|txt|ya?ml|properties|gradle|csproj|sh)$
        | ^(yarn\.lock|Procfile|Pipfile|Gemfile|Makefile|pom\.xml|\.nvmrc|\.(node|python|ruby)-version)$
        | ^(package|composer|\.?devcontainer|config|ormconfig|database|appsettings[\w.]*|_journal)\.json$
        | (?i:dockerfile|containerfile) | (?i:openapi|swagger).*\.json$"
    );
    pattern.is_match(name(path)) || is_env_example(path) || sampled(path).is_some()
}

/// Whether it is one of [`ENV_EXAMPLES`], or a variant such as `env-example-postgres`.
pub(crate) fn is_env_example(path: &str) -> bool {
    let pattern = regex!(
        r"(?i)^(\.?env([._-]\w+)?[._-](example|sample|template|dist)([_-][\w-]+|\.(local|dev\w*|test))?|\.?(example|sample|template)[._-]env)$"
    );
    pattern.is_match(name(path))
}

/// The file that this one is a sample for, as `config.sample.toml` is for `config.toml`.
pub(crate) fn sampled(path: &str) -> Option<String> {
    let marker =
        regex!(r"(?i)[._-](?:example|sample|template|dist|default)(\.\w+)?$|^(?:example|sample)[._-]");
    let plain = marker.replace(name(path), "$1");
    (plain != name(path) && plain.contains('.') && !is_env_example(path)).then(|| join(parent(path), &plain))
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
}
