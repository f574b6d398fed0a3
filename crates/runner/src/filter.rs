//! Selects tests by file, folder, `file:line`, or part of a name.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

/// One argument of `sandtest test`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    /// A file, or the test at a line of it. The path is canonical.
    File(PathBuf, Option<usize>),
    /// Part of a name, in lower case. A word that also names a folder selects the files in that folder too.
    Name(String, Option<PathBuf>),
}

impl Filter {
    pub fn parse(text: &str, cwd: &Path) -> Self {
        let existing = |path: &str| if path.is_empty() { None } else { cwd.join(path).canonicalize().ok() };
        let file = |path: &str| existing(path).filter(|path| path.is_file());
        // Messages print `file:line:column`, which users paste as a filter.
        let place = || {
            let (rest, last) = split_number(text)?;
            let with_column = || split_number(rest).and_then(|(path, line)| Some((file(path)?, Some(line))));
            file(rest).map(|path| (path, Some(last))).or_else(with_column)
        };
        match file(text).map(|path| (path, None)).or_else(place) {
            Some((path, line)) => Self::File(path, line),
            None => Self::Name(text.to_lowercase(), existing(text)),
        }
    }

    /// The name in a filter of the form `SUITE::NAME`, if it is one for `suite`.
    pub fn case_of<'a>(text: &'a str, suite: &str) -> Option<&'a str> {
        text.strip_prefix(suite)?.strip_prefix("::")
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path, _) => Some(path),
            Self::Name(..) => None,
        }
    }

    /// Whether the filter selects the test `name`, which is on `lines` of the file with the canonical path
    /// `file`.
    pub fn matches(&self, file: &Path, name: &str, lines: &RangeInclusive<usize>) -> bool {
        match self {
            Self::File(path, line) => path == file && line.is_none_or(|line| lines.contains(&line)),
            Self::Name(part, folder) => {
                name.to_lowercase().contains(part)
                    || folder.as_ref().is_some_and(|folder| file.starts_with(folder))
            }
        }
    }
}

fn split_number(text: &str) -> Option<(&str, usize)> {
    let (rest, number) = text.rsplit_once(':')?;
    Some((rest, number.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_a_place_if_the_file_exists_and_else_a_name() {
        let cwd = Path::new(env!("CARGO_MANIFEST_DIR")).canonicalize().unwrap();
        let file = cwd.join("src/lib.rs");
        let matches = |text| Filter::parse(text, &cwd).matches(&file, "Status: 404", &(3..=5));
        for text in ["src/lib.rs", "./src/../src/lib.rs:3", "src/lib.rs:5:90", "src", "status: 404", "S:"] {
            assert!(matches(text), "{text}");
        }
        for text in ["Cargo.toml", "src/lib.rs:6", "src/lib.rs:2:4", "src/http", "lib.rs", "405"] {
            assert!(!matches(text), "{text}");
        }
    }
}
