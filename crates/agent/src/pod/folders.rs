//! Filling a pod's folders from the host's archives, and filling them again once they have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandtest_logging::LogIgnored;
use sandtest_wire::agent::pod::{ARCHIVES, Folder, PodView};
use sandtest_wire::agent::{Context, Fault};

pub(super) struct Folders {
    archives: PathBuf,
    filled: BTreeMap<PathBuf, Filling>,
    /// Every folder and mount point so far. None is part of the folder that it lies in.
    borders: BTreeSet<PathBuf>,
}

struct Filling {
    archives: Vec<String>,
    /// Of its files as they were left. A shared folder has none, since it is never put back.
    stamp: Option<u64>,
}

impl Default for Folders {
    fn default() -> Self {
        Self { archives: ARCHIVES.into(), filled: BTreeMap::new(), borders: BTreeSet::new() }
    }
}

impl Folders {
    /// It blocks.
    pub(super) fn fill(
        &mut self,
        PodView { folders, files, mount_points, .. }: &PodView,
    ) -> Result<(), Fault> {
        self.borders.extend(folders.iter().map(|folder| &folder.path).chain(mount_points).cloned());
        let filling = |folder: &Folder| format!("fill {}", folder.path.display());
        for folder in folders {
            if !self.is_as_wanted(folder) {
                self.filled.remove(&folder.path);
                self.unpack(folder).context(filling(folder))?;
            }
        }
        for (path, contents) in files {
            replace(path, contents).context(format_args!("write {}", path.display()))?;
        }
        for folder in folders {
            let stamp =
                (!folder.shared).then(|| self.stamp(&folder.path)).transpose().context(filling(folder))?;
            self.filled.insert(folder.path.clone(), Filling { archives: folder.archives.clone(), stamp });
        }
        Ok(())
    }

    fn is_as_wanted(&self, folder: &Folder) -> bool {
        self.filled.get(&folder.path).is_some_and(|Filling { archives, stamp }| {
            *archives == folder.archives && (folder.shared || *stamp == self.stamp(&folder.path).ok())
        })
    }

    fn unpack(&self, folder: &Folder) -> io::Result<()> {
        fs::create_dir_all(&folder.path)?;
        self.empty(&folder.path)?;
        for name in &folder.archives {
            let archive = zstd::Decoder::new(File::open(self.archives.join(name))?)?;
            // The error names the file, and its source says why.
            tar::Archive::new(archive).unpack(&folder.path).map_err(|error| {
                let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
                io::Error::new(error.kind(), format!("{error}{}", cause.unwrap_or_default()))
            })?;
        }
        Ok(())
    }

    /// Returns whether something had to stay, because it leads to a border.
    fn empty(&self, folder: &Path) -> io::Result<bool> {
        let mut holds_border = false;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
            } else if self.borders.contains(&path) {
                holds_border = true;
            } else {
                // A command may have closed it. One that is root's cannot be opened, nor have changed.
                fs::set_permissions(&path, Permissions::from_mode(0o755)).log_ignored();
                match self.empty(&path)? {
                    true => holds_border = true,
                    false => fs::remove_dir(path)?,
                }
            }
        }
        Ok(holds_border)
    }

    /// Changes with any write, since unpacked files have old times.
    fn stamp(&self, folder: &Path) -> io::Result<u64> {
        let mut sum = 0_u64;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, metadata, mut hasher) = (entry.path(), entry.metadata()?, DefaultHasher::new());
            if self.borders.contains(&path) {
                continue;
            }
            (&path, metadata.mode()).hash(&mut hasher);
            match metadata.is_dir() {
                true => self.stamp(&path)?.hash(&mut hasher),
                false => identity(&metadata).hash(&mut hasher),
            }
            sum = sum.wrapping_add(hasher.finish());
        }
        Ok(sum)
    }
}

fn identity(file: &Metadata) -> impl Hash {
    (file.ino(), file.size(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec())
}

/// What is there may be a link, or read-only. The time is old, as that of an unpacked file is.
fn replace(path: &Path, contents: &str) -> io::Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    let mut file = File::create_new(path)?;
    io::Write::write_all(&mut file, contents.as_bytes())?;
    file.set_modified(std::time::SystemTime::now() - std::time::Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_put_back_exactly_when_it_has_changed() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        fs::create_dir(at("source")).unwrap();
        fs::write(at("source/file"), "packed").unwrap();
        let mut archive = tar::Builder::new(zstd::Encoder::new(File::create(at("one")).unwrap(), 1).unwrap());
        archive.append_dir_all("folder", at("source")).unwrap();
        archive.into_inner().unwrap().finish().unwrap();

        let mut folders = Folders { archives: top.path().into(), ..Folders::default() };
        let outer = Folder { path: at("outer"), archives: vec!["one".into()], shared: false };
        let inner = Folder { path: at("outer/way/shared"), archives: Vec::new(), shared: true };
        let pod_view = PodView { folders: vec![outer, inner], ..PodView::default() };
        folders.fill(&pod_view).unwrap();

        fs::write(at("outer/way/shared/socket"), "stays").unwrap();
        fs::rename(at("one"), at("away")).unwrap();
        folders.fill(&pod_view).expect("nothing has changed, so no archive is needed");
        fs::rename(at("away"), at("one")).unwrap();

        fs::write(at("outer/folder/file"), "edited").unwrap();
        fs::create_dir(at("outer/way/closed")).unwrap();
        fs::set_permissions(at("outer/way/closed"), Permissions::from_mode(0o000)).unwrap();
        folders.fill(&pod_view).unwrap();
        assert_eq!(fs::read_to_string(at("outer/folder/file")).unwrap(), "packed");
        assert!(at("outer/way/shared/socket").exists() && !at("outer/way/closed").exists());
    }
}
