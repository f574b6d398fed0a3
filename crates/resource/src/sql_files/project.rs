//! Reads the project's files, and no others.

use std::fs::{self, File};
use std::io::{self, Read};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use globset::GlobBuilder;
use sandtest_spec::Decoded;
use walkdir::WalkDir;

use super::{is_down, natural};

const MAX_FILE_BYTES: u64 = 1 << 30;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', '{'];

/// A file that cannot be used. Nothing has been started.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}\n  help: {help}")]
pub struct Unusable {
    /// A file and perhaps a line.
    pub place: String,
    /// What is wrong there.
    pub problem: String,
    /// What to do about it.
    pub help: String,
}

/// Where SQL files may come from. `E` is the error type of the resource that reads them.
#[derive(Debug)]
pub struct Project<E> {
    /// What the configuration's paths are relative to.
    pub dir: PathBuf,
    root: PathBuf,
    error: PhantomData<fn() -> E>,
}

impl<E: From<Unusable>> Project<E> {
    /// Paths start from `dir`, and must stay inside `root`.
    pub fn new(dir: &Path, root: &Path) -> Self {
        let root = fs::canonicalize(root).unwrap_or_else(|_| root.to_owned());
        Self { dir: dir.to_owned(), root, error: PhantomData }
    }

    /// A path as the user would type it.
    pub fn show(&self, path: &Path) -> String {
        path.strip_prefix(&self.dir).unwrap_or(path).display().to_string()
    }

    /// The error for a whole file.
    pub fn refuse(&self, path: &Path, problem: impl Into<String>, help: &str) -> E {
        Unusable { place: self.show(path), problem: problem.into(), help: help.into() }.into()
    }

    /// The error for a line, counted from 1.
    pub fn refuse_line(&self, path: &Path, line: usize, problem: impl Into<String>, help: &str) -> E {
        Unusable { place: format!("{}:{line}", self.show(path)), problem: problem.into(), help: help.into() }
            .into()
    }

    fn unreadable(&self, path: &Path, error: &io::Error) -> E {
        self.refuse(
            path,
            format!("cannot be read: {error}"),
            "paths are relative to the folder of sandtest.toml",
        )
    }

    /// A sandbox sees only the project, so neither a link nor `..` may bring it another file.
    fn confine(&self, path: &Path) -> Result<(), E> {
        let real = fs::canonicalize(path).map_err(|error| self.unreadable(path, &error))?;
        if real.starts_with(&self.root) {
            return Ok(());
        }
        let problem = format!("is outside the project ({})", self.root.display());
        Err(self.refuse(
            path,
            problem,
            "move it inside, or set `root` under [sandbox] to a folder that holds it",
        ))
    }

    /// A file as it is.
    pub fn bytes(&self, path: &Path) -> Result<Vec<u8>, E> {
        self.confine(path)?;
        if !path.is_file() {
            return Err(self.refuse(path, "is not a regular file", "name a file of SQL"));
        }
        let unreadable = |error| self.unreadable(path, &error);
        let file = File::open(path).map_err(unreadable)?;
        let size = file.metadata().map_err(unreadable)?.len();
        if size > MAX_FILE_BYTES {
            let help = "load it with a command: `{ run = \"…\" }`";
            return Err(self.refuse(path, "is larger than 1 GiB", help));
        }
        let mut bytes = Vec::new();
        file.take(size).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    /// Reads UTF-8, or what a byte-order mark announces. The file may be gzipped.
    pub fn text(&self, path: &Path) -> Result<String, E> {
        self.decode(path, &self.unpacked(path)?).map(with_line_feeds)
    }

    /// The bytes of a file that may be gzipped.
    pub fn unpacked(&self, path: &Path) -> Result<Vec<u8>, E> {
        let bytes = self.bytes(path)?;
        if bytes.starts_with(GZIP_MAGIC) { self.gunzip(path, &bytes, MAX_FILE_BYTES) } else { Ok(bytes) }
    }

    fn gunzip(&self, path: &Path, bytes: &[u8], limit: u64) -> Result<Vec<u8>, E> {
        let mut unpacked = Vec::new();
        let size =
            MultiGzDecoder::new(bytes).take(limit + 1).read_to_end(&mut unpacked).map_err(|error| {
                self.refuse(
                    path,
                    format!("cannot be unpacked: {error}"),
                    "make or copy the gzipped file again",
                )
            })?;
        if size as u64 > limit {
            let help = "load it with a command: `{ run = \"gunzip -c … | …\" }`";
            return Err(self.refuse(path, "is larger than 1 GiB when unpacked", help));
        }
        Ok(unpacked)
    }

    /// Decodes the contents of `path`, and leaves its line ends as they are.
    pub fn decode(&self, path: &Path, bytes: &[u8]) -> Result<String, E> {
        if bytes.starts_with(b"PGDMP") {
            let help =
                "dump with `--format=plain`, or restore it with a command: `{ run = \"pg_restore …\" }`";
            return Err(self.refuse(path, "is an archive of pg_dump, not SQL", help));
        }
        let decoded = Decoded::new(bytes);
        // psql silently drops the rest of a line after a NUL.
        if let Some(flaw) = decoded.flaw() {
            return Err(self.refuse_line(path, flaw.line, "is not UTF-8 text", "save the file as UTF-8"));
        }
        Ok(decoded.text.into())
    }

    /// The texts of the files with this name in `folder` and above it, the nearest first.
    pub fn manifests(&self, folder: &Path, name: &str) -> impl Iterator<Item = String> {
        // A manifest is only a clue to the tool, so one that is missing or outside the project is no fault.
        let folder = fs::canonicalize(folder).unwrap_or_default();
        let paths = Vec::from_iter(folder.ancestors().map(|folder| folder.join(name)));
        paths.into_iter().filter_map(|path| self.text(&path).ok())
    }

    /// The folders directly in `folder`, but for hidden ones.
    pub fn subfolders(&self, folder: &Path) -> Result<Vec<PathBuf>, E> {
        let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<_> = paths.map_err(|error| self.unreadable(folder, &error))?;
        paths.retain(|path: &PathBuf| path.is_dir() && !is_hidden(path));
        paths.sort();
        Ok(paths)
    }

    /// The files that an item of `migrations` or `seed` names, unless it is a folder: itself, or what it matches.
    pub fn expand(&self, glob: &str) -> Result<Vec<PathBuf>, E> {
        if self.dir.join(glob).exists() || !glob.contains(GLOB_CHARACTERS) {
            return Ok(vec![self.dir.join(glob)]);
        }
        let refuse = |problem: String, help| self.refuse(&self.dir.join(glob), problem, help);
        let fixed =
            glob.split(GLOB_CHARACTERS).next().and_then(|fixed| fixed.rfind('/')).map_or(0, |end| end + 1);
        let (base, pattern) = (self.dir.join(&glob[..fixed]), &glob[fixed..]);
        let matcher = GlobBuilder::new(pattern).literal_separator(true).build();
        let matcher =
            matcher.map_err(|error| refuse(error.kind().to_string(), "correct the glob"))?.compile_matcher();

        let depth = if pattern.contains("**") { usize::MAX } else { pattern.split('/').count() };
        let mut paths = self.files_under(&base, depth)?;
        paths.retain(|path| {
            path.strip_prefix(&base).is_ok_and(|path| matcher.is_match(path)) && !is_down(path)
        });
        if paths.is_empty() {
            return Err(refuse(
                "no file matches".into(),
                "globs are relative to the folder of sandtest.toml",
            ));
        }
        natural(&mut paths);
        Ok(paths)
    }

    /// The files in `folder`, `depth` levels down, by name. Hidden files and folders are left out.
    pub fn files_under(&self, folder: &Path, depth: usize) -> Result<Vec<PathBuf>, E> {
        self.confine(folder)?;
        let walk = WalkDir::new(folder).min_depth(1).max_depth(depth).follow_links(true).sort_by_file_name();
        let mut files = Vec::new();
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry.path())) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => self.confine(entry.path())?,
                Ok(entry) => files.push(entry.into_path()),
                // An editor's lock file is a hidden link that leads nowhere.
                Err(error) if error.path().is_some_and(is_hidden) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(folder).to_owned();
                    return Err(self.unreadable(&path, &error.into()));
                }
            }
        }
        Ok(files)
    }
}

/// Converts line ends to LF, but only if they are all alike. In a mixed file, a carriage return may be part
/// of a string.
fn with_line_feeds(text: String) -> String {
    if !text.contains('\n') {
        text.replace('\r', "\n")
    } else if text.match_indices('\n').all(|(at, _)| text[..at].ends_with('\r')) {
        text.replace("\r\n", "\n")
    } else {
        text
    }
}

/// The last part of a path.
pub fn name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// Whether a path ends in one of `extensions`, in any case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
}

fn is_hidden(path: &Path) -> bool {
    name(path).starts_with('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gzipped_file_that_is_too_large_or_cut_short_is_refused() {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(&b"select 1;"[..], Default::default()).read_to_end(&mut packed).unwrap();
        let (project, path) = (Project::<Unusable>::new(".".as_ref(), ".".as_ref()), "a.sql.gz".as_ref());
        assert_eq!(project.gunzip(path, &packed, 9).unwrap(), b"select 1;");
        assert!(project.gunzip(path, &packed, 8).unwrap_err().to_string().contains("when unpacked"));
        packed.pop();
        assert!(project.gunzip(path, &packed, 9).unwrap_err().to_string().contains("cannot be unpacked"));
    }
}
