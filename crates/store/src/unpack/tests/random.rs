use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Site, archive, assert_stacks_to};
use crate::unpack::extract;

#[derive(Clone, Copy, Debug)]
enum Change {
    File,
    Folder,
    Delete,
    Empty,
}

/// The plain reading of the OCI specification: a file's contents, or `None` for a folder.
#[derive(Clone, Default)]
struct Model(BTreeMap<PathBuf, Option<usize>>);

impl Model {
    fn put(&mut self, path: &Path, contents: Option<usize>) {
        for folder in path.ancestors().skip(1).filter(|folder| folder.file_name().is_some()) {
            self.0.insert(folder.to_owned(), None);
        }
        self.0.retain(|other, _| contents.is_none() || !other.starts_with(path));
        self.0.insert(path.to_owned(), contents);
    }

    fn has_file_at_or_above(&self, path: &Path) -> bool {
        path.ancestors().any(|path| matches!(self.0.get(path), Some(Some(_))))
    }

    /// Applies a layer, deletions first, and returns its members. Changes inside files are left out.
    fn apply(&mut self, number: usize, changes: &[(PathBuf, Change)]) -> Vec<String> {
        let mut undeleted = self.clone();
        let (mut members, mut additions) = (Vec::new(), Vec::new());
        for (path, change) in changes {
            let (parent, name) = (path.parent().unwrap(), path.file_name().unwrap().display());
            if undeleted.has_file_at_or_above(if matches!(change, Change::Empty) { path } else { parent }) {
                continue;
            }
            let (member, addition) = match change {
                Change::File => (format!("{}={number}", path.display()), Some(Some(number))),
                Change::Folder => (format!("{}/", path.display()), Some(None)),
                Change::Delete => (format!("./{}/.wh.{name}", parent.display()), None),
                Change::Empty => (format!("{}/.wh..wh..opq", path.display()), Some(None)),
            };
            if matches!(change, Change::Delete | Change::Empty) {
                self.0.retain(|other, _| !other.starts_with(path));
            }
            if let Some(contents) = addition {
                undeleted.put(path, contents);
                additions.push((path, contents));
            }
            members.push(member);
        }
        additions.into_iter().for_each(|(path, contents)| self.put(path, contents));
        members
    }

    fn listing(&self) -> Vec<String> {
        let line = |(path, contents): (&PathBuf, &Option<usize>)| match contents {
            Some(contents) => format!("{}={contents}", path.display()),
            None => format!("{}/", path.display()),
        };
        self.0.iter().map(line).collect()
    }
}

fn path() -> impl Strategy<Value = PathBuf> {
    vec(select(&["a", "b"]), 1..4).prop_map(PathBuf::from_iter)
}

fn hostile_member() -> impl Strategy<Value = String> {
    let name = select(&["a", "b", "a/b", "a/secret", "a/.wh.secret", "a/.wh..wh..opq", "a/b/secret"]);
    let kind =
        select(&["=x", "/ 700", "->OUT", "->../outside", "->OUT/secret", "->b", "->..", "=>a/secret", "=>b"]);
    (name, kind).prop_map(|(name, kind)| format!("{name}{kind}"))
}

proptest! {
    #[test]
    fn the_kernel_shows_what_the_specification_says(
        layers in vec(vec((path(), select(&[Change::File, Change::Folder, Change::Delete, Change::Empty])), 0..7), 2..5),
    ) {
        let mut model = Model::default();
        let layers: Vec<_> = layers.iter().enumerate().map(|(number, layer)| archive(&model.apply(number, layer))).collect();
        assert_stacks_to(&layers, &model.listing());
    }

    #[test]
    fn nothing_outside_is_touched(layers in vec(vec(hostile_member(), 1..4), 1..4)) {
        let site = Site::new();
        let (before, outside, into) = (site.outside_stamps(), site.outside(), site.folder());
        let aim = |member: &String| member.replace("OUT", outside.to_str().unwrap());
        let layers: Vec<_> = layers.iter().map(|layer| archive(&layer.iter().map(aim).collect::<Vec<_>>())).collect();
        // Refusing is as good as containing.
        let _ = (site.stack(layers.chunks(1)), site.stack([&layers[..]]));
        layers.iter().for_each(|layer| drop(extract(layer.as_slice(), &into)));
        prop_assert_eq!(site.outside_stamps(), before);
    }
}
