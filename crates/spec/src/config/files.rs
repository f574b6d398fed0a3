//! `[sandbox.files]`.

use std::path::PathBuf;

use indexmap::IndexMap;

use crate::node::{Kind, Node, Result};
use crate::schema::{Key, any_of, key, map, required, string, table};

pub(super) const KEY: Key = key("files", "Project files that exist only inside, by their path", || {
    map(any_of([string(), table(COPY)]))
});
const COPY: &[Key] = &[required("from", "The project file to copy", string)];

/// What a file that exists only in the sandbox holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileContents {
    /// This text.
    Text(String),
    /// The text of this file of the project.
    CopyOf(PathBuf),
}

pub(super) fn read(node: &Node) -> Result<IndexMap<PathBuf, FileContents>> {
    let mut files = IndexMap::<PathBuf, _>::new();
    for entry in node.entries()? {
        let contents = match &entry.value.kind {
            Kind::Text(text) => FileContents::Text(text.to_string()),
            Kind::Map(_) => {
                let keys = entry.value.table(COPY);
                let keys =
                    keys.map_err(|error| error.help("put a name with a dot in quotes: \"config.toml\""))?;
                FileContents::CopyOf(keys.required("from")?.path()?)
            }
            _ => return Err(entry.value.expected("the file's text, or `{ from = \"PATH\" }`")),
        };
        let path = entry.key_node().path()?;
        if let Some(other) = files.keys().find(|other| other.starts_with(&path) || path.starts_with(other)) {
            return Err(entry.error(format!("this cannot be a file as well as {}", other.display())));
        }
        files.insert(path, contents);
    }
    Ok(files)
}
