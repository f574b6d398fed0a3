//! Finds the dotenv files that are hidden by default, because they tend to hold real credentials.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::git::Tracked;
use super::{Listing, outermost};

/// A file name that contains one of these words is a template for a dotenv file.
const EXAMPLES: [&str; 7] = ["dist", "example", "examples", "sample", "template", "tmpl", "tpl"];
/// The words that may follow `env` in a dotenv file's name. Any other is taken for a file type, as in
/// `config.env.ts`.
const VARIANTS: [&str; 21] = [
    "backup",
    "bak",
    "ci",
    "dev",
    "development",
    "docker",
    "live",
    "local",
    "old",
    "orig",
    "preview",
    "private",
    "prod",
    "production",
    "qa",
    "secret",
    "secrets",
    "stage",
    "staging",
    "test",
    "uat",
];
/// The dotenv file names that Wrangler, Flask, act and others read.
const OTHER_NAMES: [&str; 5] = [".dev.vars", ".dotenv", ".flaskenv", ".secrets", "dotenv"];
/// Folders of third-party code or of git's own files.
const PACKAGE_FOLDERS: [&str; 4] = [".git", "node_modules", "site-packages", "vendor"];
/// A folder with one of these is a virtual environment or a build cache, whatever it is called.
const PACKAGE_MARKERS: [&str; 4] = ["CACHEDIR.TAG", "bin/activate", "conda-meta", "pyvenv.cfg"];

/// The untracked `.env*` files, and the ignored files that have another of the usual names.
pub(super) fn find(root: &Path, listing: &Listing, tracked: &Tracked) -> Vec<PathBuf> {
    let unignored = listing.files.iter().filter(|path| starts_with_dot_env(name(path))).cloned();
    let ignored = listing.ignored.iter().flat_map(|path| files_at(root, path)).filter(|path| is_dotenv(path));
    // A link called `.env` may lead to a virtual environment.
    let is_secret =
        |path: &PathBuf| !is_example(path) && !root.join(path).is_dir() && !tracked.contains(path);
    outermost(unignored.chain(ignored).filter(is_secret).collect())
}

/// The files at or beneath `path`, apart from installed packages.
fn files_at(root: &Path, path: &Path) -> impl Iterator<Item = PathBuf> {
    let walk = WalkDir::new(root.join(path)).follow_root_links(false).into_iter();
    // The sandbox cannot see into a folder that cannot be listed here.
    let entries =
        walk.filter_entry(|entry| !(entry.file_type().is_dir() && holds_packages(entry.path()))).flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.filter_map(move |file| Some(file.path().strip_prefix(root).ok()?.to_owned()))
}

fn holds_packages(folder: &Path) -> bool {
    PACKAGE_FOLDERS.contains(&name(folder)) || PACKAGE_MARKERS.iter().any(|mark| folder.join(mark).exists())
}

fn is_dotenv(path: &Path) -> bool {
    let file = name(path);
    let in_env_folder = path.parent().is_some_and(|folder| matches!(name(folder), "env" | "envs"));
    path.ancestors().map(name).any(starts_with_dot_env)
        || OTHER_NAMES.iter().any(|other| file.strip_prefix(other).is_some_and(are_variants))
        || file.rsplit_once(".env").is_some_and(|(_, rest)| are_variants(rest))
        || file.strip_prefix("env.").is_some_and(are_variants)
        || (in_env_folder && are_variants(file))
}

fn starts_with_dot_env(name: &str) -> bool {
    name.starts_with(".env")
}

fn are_variants(words: &str) -> bool {
    words.split(['.', '-', '_']).all(|word| word.is_empty() || VARIANTS.contains(&word))
}

fn is_example(path: &Path) -> bool {
    name(path).split(['.', '-', '_']).any(|word| EXAMPLES.contains(&word))
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}
