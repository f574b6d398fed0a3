//! Names of long-lived stacks and of volumes.

use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs};

use sandtest_store::{Key, if_present};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, plan};

const LONGEST: usize = 128;

/// A name that is safe as a folder's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    /// Checks a name that a user gave.
    pub fn new(name: &str) -> Result<Self> {
        if name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= LONGEST
            && name.chars().all(allowed)
        {
            return Ok(Self(name.to_owned()));
        }
        Err(Error::Usage(format!(
            "{name:?} is not a valid name: use 1 to {LONGEST} letters, digits, `.`, `_` and `-`, \
             starting with a letter or digit"
        )))
    }

    /// The default name for the project that holds `dir`. Each checkout has its own.
    pub fn for_project(dir: &Path) -> Result<Self> {
        let dir = plan::real_folder(dir)?;
        let project = plan::config_folder(&dir).unwrap_or(&dir);
        let folder = project.file_name().unwrap_or_default().to_string_lossy();
        let words: Vec<_> =
            folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let readable = if words.is_empty() { "project".to_owned() } else { words.join("-") };
        let unique = Key::builder("name").add_path(project).finish().to_string();
        Ok(Self(format!("{readable:.40}-{unique:.8}")))
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::new(name)
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        Self::new(&name)
    }
}

/// The entries of `dir` that are valid names, sorted.
pub(crate) fn names_in(dir: &Path) -> Result<Vec<Name>> {
    let mut names = Vec::new();
    for entry in if_present(fs::read_dir(dir)).map_err(Error::io("list", dir))?.into_iter().flatten() {
        names.extend(Name::new(&entry.map_err(Error::io("list", dir))?.file_name().to_string_lossy()));
    }
    names.sort_unstable();
    Ok(names)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_name_cannot_leave_its_folder() {
        for name in ["", ".", "..", "../x", "a/b", "-a", "a b", "ä", &"a".repeat(129)] {
            assert!(Name::new(name).is_err(), "{name}");
        }
        assert_eq!(Name::new("a.B_1-").unwrap().as_str(), "a.B_1-");
    }

    #[test]
    fn each_checkout_has_one_valid_default_name() {
        let top = tempfile::tempdir().unwrap();
        let names = ["one/.my äpp", "two/.my äpp", "日本"].map(|project| {
            let project = top.path().join(project);
            fs::create_dir_all(project.join("src")).unwrap();
            fs::write(project.join("sandtest.toml"), "not even valid").unwrap();
            let name = Name::for_project(&project).unwrap();
            assert_eq!(Name::for_project(&project.join("src")).unwrap(), Name::new(name.as_str()).unwrap());
            name
        });
        assert!(names[0].as_str().starts_with("my-pp-"));
        assert_ne!(names[0], names[1]);
    }
}
