//! Path arithmetic that never looks at the disk.

use std::path::{Component, Path, PathBuf};

use crate::Invalid;

/// Joins two paths and folds `.` and `..` away.
pub(crate) fn join(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut joined = PathBuf::new();
    for component in base.join(path).components() {
        match (component, joined.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(joined.pop()),
            _ => joined.push(component),
        }
    }
    joined
}

/// `path` relative to the folder `base`, or `path` itself if they share no folder but the root.
pub(crate) fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = base.ancestors().take_while(|folder| folder.parent().is_some());
    for (levels, folder) in shared.enumerate() {
        if let Ok(rest) = path.strip_prefix(folder) {
            return std::iter::repeat_n(Path::new(".."), levels).chain([rest]).collect();
        }
    }
    path.to_owned()
}

/// Reads a path as a user typed it.
pub(crate) fn parse(text: &str) -> Result<PathBuf, Invalid> {
    if text.is_empty() || text.contains('\0') {
        Err(Invalid::new(format!("{text:?} is not a path")))
    } else if text == "~" || text.starts_with("~/") {
        Err(Invalid::new("`~` is not expanded").help("write the whole path, or a relative one"))
    } else {
        Ok(text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn join_folds_dots() {
        for (path, joined) in [("./c", "/a/b/c"), ("../c", "/a/c"), ("../../../c", "/c"), ("/c/.", "/c")] {
            assert_eq!(join(Path::new("/a/b"), path), Path::new(joined));
        }
    }

    #[test]
    fn relative_climbs_only_within_a_shared_folder() {
        for (path, shown) in [("/a/b/c", "c"), ("/a/c", "../c"), ("/x/c", "/x/c")] {
            assert_eq!(relative(Path::new(path), Path::new("/a/b")), Path::new(shown));
        }
    }
}
