//! Where a [`Name`] comes from: the user, a project's folder, or the entries of a folder.

use std::fs;
use std::path::Path;

use sandtest_store::{Key, if_present};

use crate::config_file::{config_folder, real_folder};
use crate::{Error, Name, Result};

impl Name {
    /// Checks a name that a user gave. An invalid one is a usage error.
    pub fn new(name: &str) -> Result<Self> {
        name.parse::<Self>().map_err(|invalid| Error::Usage(invalid.to_string()))
    }

    /// The default name for the project that holds `dir`. Each checkout has its own.
    pub fn for_project(dir: &Path) -> Result<Self> {
        let dir = real_folder(dir)?;
        let project = config_folder(&dir).unwrap_or(&dir);
        let folder = project.file_name().unwrap_or_default().to_string_lossy();
        let words: Vec<_> =
            folder.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let readable = if words.is_empty() { "project".to_owned() } else { words.join("-") };
        let unique = Key::builder("name").add_path(project).finish().to_string();
        Self::new(&format!("{readable:.40}-{unique:.8}"))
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
