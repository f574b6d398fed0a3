//! Paths as text, with `/` between their parts. The empty path is the folder that they start from.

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
        _ if path.is_empty() => folder.to_owned(),
        Some(rest) if name(folder) != ".." => join(parent(folder), rest),
        _ => format!("{folder}/{path}"),
    }
}

/// `path` as seen from `folder`. Both start from the same place.
pub(crate) fn relative(folder: &str, path: &str) -> String {
    match strip_folder(path, folder) {
        _ if path == folder => String::new(),
        Some(inside) => inside.to_owned(),
        None => format!("../{}", relative(parent(folder), path)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_folds_dots() {
        let cases =
            [("a/b", "../c", "a/c"), ("a", "../../c", "../c"), ("..", "../c", "../../c"), ("", "./c", "c")];
        for (folder, path, joined) in cases {
            assert_eq!(join(folder, path), joined);
        }
    }

    #[test]
    fn a_relative_path_joins_back() {
        for (folder, path, seen) in
            [("a/b", "a/c/d", "../c/d"), ("a", "", "../"), ("", "a", "a"), ("a", "a", "")]
        {
            assert_eq!((relative(folder, path), join(folder, seen)), (seen.into(), path.into()));
        }
    }
}
