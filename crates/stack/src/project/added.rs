//! The files of `[sandbox.files]`, which lie over the project in every view.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandtest_spec::Diagnostics;
use sandtest_spec::config::{Config, FileContents, Writes};

use super::covers;
use crate::config_file::loader;
use crate::{Error, Result};

const KEY: &str = "sandbox.files";

/// Each file's text, by its path from `root`. It blocks.
pub(crate) fn read(root: &Path, config: &Config, hidden: &[PathBuf]) -> Result<BTreeMap<PathBuf, String>> {
    let mut files = BTreeMap::new();
    for (path, contents) in &config.sandbox.files {
        let text = match contents {
            FileContents::Text(text) => text.clone(),
            FileContents::CopyOf(source) => copy(source, root, config, hidden)?,
        };
        files.insert(place(path, root, config)?, text);
    }
    Ok(files)
}

fn place(path: &Path, root: &Path, config: &Config) -> Result<PathBuf> {
    let refuse = |problem: &str, help: &str| {
        Err(Error::at(config, KEY, format!("{} {problem}", loader(&config.dir).name(path)), help))
    };
    let Ok(relative) = path.strip_prefix(root) else {
        return refuse("is outside the project", "use `mounts` for other places");
    };
    let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != root);
    if path.is_dir() {
        refuse("is a folder", "name a file")
    } else if folders.any(|folder| folder.symlink_metadata().is_ok_and(|found| !found.is_dir())) {
        refuse("lies beneath a link or a file", "write the path through real folders")
    } else if config.sandbox.writes == Some(Writes::Shared) && !path.is_file() {
        let help = "create it there, even empty, or set `writes = \"private\"`";
        refuse("would have to be created in your checkout, since writes are shared", help)
    } else {
        Ok(relative.to_owned())
    }
}

fn copy(source: &Path, root: &Path, config: &Config, hidden: &[PathBuf]) -> Result<String> {
    let loader = loader(&config.dir);
    let refuse = |problem: &str, help: &str| {
        Err(Error::at(config, KEY, format!("{} {problem}", loader.name(source)), help))
    };
    // A file that does not exist is reported as it is read.
    let real = source.canonicalize().unwrap_or_else(|_| source.to_owned());
    match real.strip_prefix(root) {
        Err(_) => refuse("is outside the project", "use `mounts` for other files"),
        Ok(relative) if covers(hidden, relative) => {
            refuse("is hidden from the sandbox", "name it as a service's `env_file`, or change `hide`")
        }
        Ok(_) => Ok(loader.source(source, &config.locate(KEY)).map_err(Diagnostics::from)?.text().to_owned()),
    }
}
