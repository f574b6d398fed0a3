//! Replacing a file atomically.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::if_present;

/// Gives `path` these contents, so that a reader, a kill or a full disk never meets half a file.
///
/// A symbolic link is followed, and an existing file keeps its permissions.
pub fn replace_file(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let path = match if_present(path.canonicalize())? {
        Some(real) => real,
        None => std::path::absolute(path)?,
    };
    // The umask narrows this mode, as it does for any new file.
    let mode = Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(path.parent().unwrap_or(&path))?;
    if let Some(earlier) = if_present(fs::metadata(&path))? {
        file.as_file().set_permissions(earlier.permissions())?;
    }
    file.write_all(contents.as_ref())?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_reader_keeps_the_old_file_and_the_link_and_mode_stay() {
        let dir = tempfile::tempdir().unwrap();
        let (file, link) = (dir.path().join("file"), dir.path().join("link"));
        replace_file(&file, "old").unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        std::os::unix::fs::symlink("file", &link).unwrap();
        let mut reader = fs::File::open(&file).unwrap();

        replace_file(&link, "new").unwrap();

        let mut old = String::new();
        reader.read_to_string(&mut old).unwrap();
        assert_eq!((old.as_str(), fs::read_to_string(&file).unwrap().as_str()), ("old", "new"));
        assert!(link.is_symlink());
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
    }
}
