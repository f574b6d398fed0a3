//! Small JSON files that carry a format version and are replaced atomically.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    state: T,
}

/// Returns `None` if there is no such file.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        json => json.map_err(Error::io("read", path))?,
    };
    let unreadable = |problem: String| Error::State { path: path.to_owned(), problem };
    let damaged = |error| unreadable(format!("is damaged ({error})"));
    match serde_json::from_slice::<Header>(&json).map_err(damaged)?.format {
        FORMAT => Ok(Some(serde_json::from_slice::<Versioned<T>>(&json).map_err(damaged)?.state)),
        other => Err(unreadable(format!("has format {other}, and this sandtest reads format {FORMAT}"))),
    }
}

pub(crate) fn write(path: &Path, state: &impl Serialize) -> Result<()> {
    let replace = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&serde_json::to_vec_pretty(&Versioned { format: FORMAT, state })?)?;
        file.as_file().sync_data()?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    replace().map_err(Error::io("write", path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_format_is_refused_by_number() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("state.json");
        assert_eq!(read::<u32>(&path).unwrap(), None);
        write(&path, &7).unwrap();
        assert_eq!(read::<u32>(&path).unwrap(), Some(7));
        fs::write(&path, r#"{"format": 2, "other": []}"#).unwrap();
        assert!(read::<u32>(&path).unwrap_err().to_string().contains("has format 2"));
    }
}
