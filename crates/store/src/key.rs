use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A 128-bit hash that names a cache entry or stands for a file's contents.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Key(u128);

impl Key {
    /// Starts a key. `recipe` names how the entry is made, such as `"setup 1"`; change it when that changes.
    pub fn builder(recipe: &str) -> KeyBuilder {
        let mut builder = KeyBuilder(blake3::Hasher::new());
        builder.add(recipe);
        builder
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Key> for String {
    fn from(key: Key) -> Self {
        key.to_string()
    }
}

impl TryFrom<String> for Key {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}

/// Collects the parts of a [`Key`]. Parts never run into each other: `"ab", "c"` is not `"a", "bc"`.
#[derive(Clone, Debug)]
pub struct KeyBuilder(blake3::Hasher);

impl KeyBuilder {
    /// Adds text or bytes.
    pub fn add(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.0.update(part).update(&(part.len() as u64).to_le_bytes());
        self
    }

    /// Adds a list, so that its end is part of the key.
    pub fn add_all(&mut self, parts: impl IntoIterator<Item: AsRef<[u8]>>) -> &mut Self {
        let mut list = Key::builder("list");
        for part in parts {
            list.add(part);
        }
        self.add_key(list.finish())
    }

    /// Adds a path's name, not its contents.
    pub fn add_path(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.add(path.as_ref().as_os_str().as_bytes())
    }

    /// Adds another key: a file's hash, or the [`id`](crate::Entry::id) of an entry that this one builds on.
    pub fn add_key(&mut self, key: Key) -> &mut Self {
        self.add(key.0.to_le_bytes())
    }

    pub(crate) fn add_reader(&mut self, reader: impl std::io::Read) -> std::io::Result<&mut Self> {
        let hash = blake3::Hasher::new().update_reader(reader)?.finalize();
        Ok(self.add(hash.as_bytes()))
    }

    /// The key of everything added so far.
    pub fn finish(&self) -> Key {
        let mut bytes = [0; 16];
        self.0.finalize_xof().fill(&mut bytes);
        Key(u128::from_le_bytes(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_between_parts_and_lists_count() {
        let parts = |a, b| Key::builder("t").add(a).add(b).finish();
        assert_eq!(parts("ab", "c"), parts("ab", "c"));
        assert_ne!(parts("ab", "c"), parts("a", "bc"));
        let lists = |a: &[&str], b: &[&str]| Key::builder("t").add_all(a).add_all(b).finish();
        assert_ne!(lists(&["a", "b"], &[]), lists(&["a"], &["b"]));
    }
}
