//! Globs that are written relative to `sandtest.toml`.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;

use crate::{Error, Result};

/// A list of globs. A glob that matches a folder also matches everything in it.
pub(crate) struct Globs(Vec<Glob>);

struct Glob {
    /// The folders before the first wildcard, which never pass through the matcher: a project's
    /// own path may hold `[` or `*`.
    base: PathBuf,
    /// The rest, if there is a wildcard.
    rest: Option<GlobMatcher>,
}

impl Globs {
    pub fn new(dir: &Path, patterns: &[String]) -> Result<Self> {
        let mut globs = Vec::new();
        for pattern in patterns {
            let glob = Glob::new(dir, pattern)?;
            // A glob that goes through a link also matches the files at the link's target.
            if let Ok(real) = glob.base.canonicalize()
                && real != glob.base
            {
                globs.push(Glob { base: real, rest: glob.rest.clone() });
            }
            globs.push(glob);
        }
        Ok(Self(globs))
    }

    /// Whether a glob matches the absolute `path`.
    pub fn matches(&self, path: &Path) -> bool {
        self.0.iter().any(|glob| glob.matches(path))
    }

    /// The matching files on disk, whether or not git ignores them.
    pub fn files(&self) -> Result<BTreeSet<PathBuf>> {
        let mut found = BTreeSet::new();
        for glob in self.0.iter().filter(|glob| glob.base.exists()) {
            let walk = WalkDir::new(&glob.base);
            for entry in walk.into_iter().filter_entry(|entry| entry.file_name() != ".git") {
                let entry = entry.map_err(|error| Error::io("list", &glob.base)(error.into()))?;
                if glob.matches(entry.path()) && !entry.path().is_dir() {
                    found.insert(entry.into_path());
                }
            }
        }
        Ok(found)
    }

    /// The paths of the globs that have no wildcard.
    pub fn literals(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|glob| glob.rest.is_none()).map(|glob| glob.base.as_path())
    }
}

impl Glob {
    fn new(dir: &Path, pattern: &str) -> Result<Self> {
        let is_wild =
            |part: &Component<'_>| part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
        let mut base = dir.to_owned();
        let mut parts = Path::new(pattern).components().peekable();
        while let Some(part) = parts.next_if(|part| !is_wild(part)) {
            match part {
                Component::ParentDir => drop(base.pop()),
                Component::CurDir => {}
                part => base.push(part),
            }
        }
        let rest: PathBuf = parts.collect();
        if rest.as_os_str().is_empty() {
            return Ok(Self { base, rest: None });
        }
        let glob = GlobBuilder::new(&rest.to_string_lossy()).literal_separator(true).build();
        let glob =
            glob.map_err(|error| Error::Usage(format!("`{pattern}` is not a glob: {}", error.kind())))?;
        Ok(Self { base, rest: Some(glob.compile_matcher()) })
    }

    fn matches(&self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix(&self.base) else { return false };
        let mut candidates = below.ancestors().filter(|path| !path.as_os_str().is_empty());
        self.rest.as_ref().is_none_or(|rest| candidates.any(|path| rest.is_match(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_start_at_the_folder_whatever_it_is_called() {
        let patterns = ["*.lock", "../common", "./src/**/*.py", "db/*"].map(String::from);
        let globs = Globs::new(Path::new("/p/[ä b]"), &patterns).unwrap();
        for path in ["[ä b]/uv.lock", "common/x/y", "[ä b]/src/a.py", "[ä b]/src/a/b.py", "[ä b]/db/1/up.sql"]
        {
            assert!(globs.matches(&Path::new("/p").join(path)), "{path}");
        }
        for path in ["[ä b]/sub/uv.lock", "uv.lock", "common2", "[ä b]/src/a.rs", "[ä b]/db"] {
            assert!(!globs.matches(&Path::new("/p").join(path)), "{path}");
        }
    }
}
