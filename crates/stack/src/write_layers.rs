//! Where a sandbox's writes go. A throwaway stack discards them, and a long-lived stack keeps them in
//! numbered layers.
//!
//! A mounted layer must not be changed from outside, so carrying its files over to a changed project
//! writes a new layer with the next number.

use std::fs;
use std::path::{Path, PathBuf};

use sandtest_sandbox::{Layer, Writes};
use sandtest_store::remove_tree;

use crate::{Error, Result};

const FOLDER: &str = "files";

/// The layers for the writes either inside or outside the project.
pub(crate) struct WriteLayers {
    /// The folder of the numbered layers. `None` if the writes are discarded.
    pub folder: Option<PathBuf>,
    /// The number of the current layer.
    pub number: u64,
}

impl WriteLayers {
    /// Those of a throwaway stack.
    pub const DISCARDED: Self = Self { folder: None, number: 0 };

    /// Writes outside the project. `state_dir` is a long-lived stack's folder.
    pub fn root(state_dir: Option<&Path>) -> Result<Self> {
        let writes = Self::resume(state_dir.map(|state_dir| state_dir.join(FOLDER).join("root")))?;
        writes.remove_earlier()?;
        Ok(writes)
    }

    /// Writes in the project. They have to be carried over to the current checkout before they are mounted.
    pub fn project(state_dir: Option<&Path>) -> Result<Self> {
        Self::resume(state_dir.map(|state_dir| state_dir.join(FOLDER).join("project")))
    }

    /// The folder with a layer for each service that has an image of its own.
    pub fn of_services(state_dir: Option<&Path>) -> Option<PathBuf> {
        state_dir.map(|state_dir| state_dir.join(FOLDER).join("services"))
    }

    /// The current layer of [`Self::root`].
    pub fn saved_root(state_dir: &Path) -> Result<PathBuf> {
        let folder = state_dir.join(FOLDER).join("root");
        Ok(folder.join(layer_numbers(&folder)?.pop().unwrap_or(0).to_string()))
    }

    fn resume(folder: Option<PathBuf>) -> Result<Self> {
        let mut writes = Self { folder, number: 0 };
        if let Some(folder) = &writes.folder {
            writes.number = layer_numbers(folder)?.pop().unwrap_or(0);
        }
        Ok(writes)
    }

    /// Deletes the layers before the current one. No view may still have them mounted.
    pub fn remove_earlier(&self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        for number in layer_numbers(folder)?.into_iter().filter(|&number| number < self.number) {
            let layer = folder.join(number.to_string());
            remove_tree(&layer).map_err(Error::io("remove", layer))?;
        }
        Ok(())
    }

    pub fn destination(&self) -> Writes {
        match &self.folder {
            Some(folder) => Writes::Keep(Layer::at(folder.join(self.number.to_string()))),
            None => Writes::Discard,
        }
    }
}

/// The numbers of the layers in `folder`, in ascending order.
pub(crate) fn layer_numbers(folder: &Path) -> Result<Vec<u64>> {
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
