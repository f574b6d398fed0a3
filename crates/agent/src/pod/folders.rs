//! Filling a pod's folders from the host's archives, and filling them again once they have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandtest_logging::LogIgnored;
use sandtest_wire::agent::pod::{ARCHIVES, Folder, Overridden, PodView};
use sandtest_wire::agent::{Context, Fault};

use super::archives::Archives;

/// In each folder, where an update saves the files that it replaces. A move within a volume cannot run out of room.
const BACKUPS: &str = ".sandtest-overridden";

pub(super) struct Folders {
    archives: Archives,
    filled: BTreeMap<PathBuf, FilledState>,
    /// Every folder and mount point so far. Emptying or fingerprinting an outer folder skips these.
    boundaries: BTreeSet<PathBuf>,
    updates: u64,
}

struct FilledState {
    archives: Vec<String>,
    /// The fingerprint of its files just after filling. There is none after an update, or for a shared folder.
    fingerprint: Option<u64>,
}

impl Default for Folders {
    fn default() -> Self {
        Self {
            archives: Archives(ARCHIVES.into()),
            filled: BTreeMap::new(),
            boundaries: BTreeSet::new(),
            updates: 0,
        }
    }
}

impl Folders {
    /// Unpacks each folder that is new or has changed, and then writes the extra files. This blocks.
    pub(super) fn fill(
        &mut self,
        PodView { folders, files, mount_points, .. }: &PodView,
    ) -> Result<(), Fault> {
        self.boundaries.extend(folders.iter().map(|folder| &folder.path).chain(mount_points).cloned());
        let action = |folder: &Folder| format!("fill {}", folder.path.display());
        for folder in folders {
            if !self.is_up_to_date(folder) {
                self.filled.remove(&folder.path);
                self.unpack(folder).context(action(folder))?;
            }
        }
        write_files(files)?;
        for folder in folders {
            let fingerprint = if folder.shared {
                None
            } else {
                Some(self.fingerprint(&folder.path).context(action(folder))?)
            };
            self.filled
                .insert(folder.path.clone(), FilledState { archives: folder.archives.clone(), fingerprint });
        }
        Ok(())
    }

    /// Applies the changes in each folder's archives, and keeps what has been written there. This blocks.
    pub(super) fn update(
        &mut self,
        PodView { folders, files, .. }: &PodView,
    ) -> Result<Vec<Overridden>, Fault> {
        self.boundaries.extend(folders.iter().map(|folder| folder.path.clone()));
        self.updates += 1;
        let mut overridden = Vec::new();
        for Folder { path, archives, .. } in folders {
            let backup = path.join(BACKUPS).join(self.updates.to_string());
            let old = self.filled.get(path).map_or(&[][..], |state| &state.archives);
            let updated =
                fs::create_dir_all(path).and_then(|()| self.archives.update(old, archives, path, &backup));
            let mut paths = updated.context(format_args!("update {}", path.display()))?;
            self.filled.insert(path.clone(), FilledState { archives: archives.clone(), fingerprint: None });
            paths.retain(|path| files.iter().all(|(own, _)| own != path));
            overridden.extend((!paths.is_empty()).then_some(Overridden { paths, backup }));
        }
        write_files(files)?;
        Ok(overridden)
    }

    fn is_up_to_date(&self, folder: &Folder) -> bool {
        self.filled.get(&folder.path).is_some_and(|FilledState { archives, fingerprint }| {
            *archives == folder.archives
                && (folder.shared
                    || (fingerprint.is_some() && *fingerprint == self.fingerprint(&folder.path).ok()))
        })
    }

    fn unpack(&self, folder: &Folder) -> io::Result<()> {
        fs::create_dir_all(&folder.path)?;
        self.empty(&folder.path)?;
        self.archives.unpack(&folder.archives, &folder.path)
    }

    /// Removes the contents of `folder`. Returns whether something had to stay because it leads to a boundary.
    fn empty(&self, folder: &Path) -> io::Result<bool> {
        let mut holds_boundary = false;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
            } else if self.boundaries.contains(&path) {
                holds_boundary = true;
            } else {
                // A command may have removed its permissions. This fails for a folder that root owns, whose
                // mode no command can have changed.
                fs::set_permissions(&path, Permissions::from_mode(0o755)).log_ignored();
                match self.empty(&path)? {
                    true => holds_boundary = true,
                    false => fs::remove_dir(path)?,
                }
            }
        }
        Ok(holds_boundary)
    }

    /// A hash of the metadata beneath `folder`. Any write changes it, since unpacked files have old times.
    fn fingerprint(&self, folder: &Path) -> io::Result<u64> {
        let mut sum = 0_u64;
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, metadata, mut hasher) = (entry.path(), entry.metadata()?, DefaultHasher::new());
            if self.boundaries.contains(&path) {
                continue;
            }
            (&path, metadata.mode()).hash(&mut hasher);
            match metadata.is_dir() {
                true => self.fingerprint(&path)?.hash(&mut hasher),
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

fn write_files(files: &[(PathBuf, String)]) -> Result<(), Fault> {
    files
        .iter()
        .try_for_each(|(path, text)| replace(path, text).context(format_args!("write {}", path.display())))
}

/// Removes the old file first, since it may be a link or read-only. The new file is backdated like an
/// unpacked one, so that any later write changes the fingerprint.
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

        let mut folders = Folders { archives: Archives(top.path().into()), ..Folders::default() };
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
