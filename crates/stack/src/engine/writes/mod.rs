//! Where a stack's writes go: nowhere for a throwaway stack, and to numbered layers for a long-lived one.
//!
//! A mounted layer must not be changed from outside, so carrying its files over to a changed project
//! writes a new layer with the next number.

mod baseline;
mod carry;
mod link;
mod reconcile;

use std::fs;
use std::path::{Path, PathBuf};

use sandtest_sandbox::{Layer, Writes};
use sandtest_store::remove_tree;

use crate::{Error, Result};

const FOLDER: &str = "files";

/// The destination of one part's writes.
pub(crate) struct WriteLayers {
    /// The folder of the numbered layers.
    kept_in: Option<PathBuf>,
    number: u64,
}

impl WriteLayers {
    /// Writes outside the project. `state_dir` is a long-lived stack's folder.
    pub fn root(state_dir: Option<&Path>) -> Result<Self> {
        let writes = Self::resume(state_dir.map(|state_dir| state_dir.join(FOLDER).join("root")))?;
        writes.remove_earlier().map(|()| writes)
    }

    /// Writes in the project. They have to be [carried over](Self::carry_over) before they are mounted.
    pub fn project(state_dir: Option<&Path>) -> Result<Self> {
        Self::resume(state_dir.map(|state_dir| state_dir.join(FOLDER).join("project")))
    }

    /// The current layer of [`Self::root`].
    pub fn saved_root(state_dir: &Path) -> Result<PathBuf> {
        let folder = state_dir.join(FOLDER).join("root");
        Ok(folder.join(numbers(&folder)?.pop().unwrap_or(0).to_string()))
    }

    fn resume(kept_in: Option<PathBuf>) -> Result<Self> {
        let mut writes = Self { kept_in, number: 0 };
        if let Some(folder) = &writes.kept_in {
            writes.number = numbers(folder)?.pop().unwrap_or(0);
        }
        Ok(writes)
    }

    /// Only for when no view has an earlier layer mounted.
    pub fn remove_earlier(&self) -> Result<()> {
        let Some(folder) = &self.kept_in else { return Ok(()) };
        for number in numbers(folder)?.into_iter().filter(|&number| number < self.number) {
            let layer = folder.join(number.to_string());
            remove_tree(&layer).map_err(Error::io("remove", layer))?;
        }
        Ok(())
    }

    pub fn destination(&self) -> Writes {
        let layer = |folder: &PathBuf| Layer::at(folder.join(self.number.to_string()));
        self.kept_in.as_ref().map(layer).map_or(Writes::Discard, Writes::Keep)
    }
}

fn numbers(folder: &Path) -> Result<Vec<u64>> {
    let mut numbers = Vec::new();
    if folder.exists() {
        for entry in fs::read_dir(folder).map_err(Error::io("list", folder))? {
            numbers.extend(
                entry.map_err(Error::io("list", folder))?.file_name().to_string_lossy().parse::<u64>(),
            );
        }
    }
    numbers.sort_unstable();
    Ok(numbers)
}
