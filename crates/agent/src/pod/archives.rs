//! The host's archives: unpacking them, and applying what differs between two versions of a folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tar::EntryType;

/// The folder with the archives.
pub(super) struct Archives(pub PathBuf);

/// A file, link or folder, with what an update compares of it.
#[derive(PartialEq, Eq)]
enum Node {
    Folder,
    Link(PathBuf),
    File { is_executable: bool, hash: blake3::Hash },
}

impl Archives {
    pub fn unpack(&self, names: &[String], folder: &Path) -> io::Result<()> {
        names.iter().try_for_each(|name| self.open(name)?.unpack(folder).map_err(with_cause))
    }

    /// Applies the differences between the archives `old` and `new` to `folder`, which was filled from `old`. A file
    /// that has changed in the folder too is moved to `backup`. Returns the paths of those files.
    pub fn update(
        &self,
        old: &[String],
        new: &[String],
        folder: &Path,
        backup: &Path,
    ) -> io::Result<Vec<PathBuf>> {
        let added = Vec::from_iter(new.iter().filter(|name| !old.contains(name)));
        let before = self.list(old.iter().filter(|name| !new.contains(name)))?;
        let after = self.list(added.iter().copied())?;
        let changed: BTreeSet<_> =
            before.keys().chain(after.keys()).filter(|&path| before.get(path) != after.get(path)).collect();
        let mut overridden = Vec::new();
        // A folder's contents come before the folder.
        for &path in changed.iter().rev() {
            let (place, was, will_be) = (folder.join(path), before.get(path), after.get(path));
            let Some(node) = Node::at(&place)? else { continue };
            if node != Node::Folder && [was, will_be].contains(&Some(&node)) {
                fs::remove_file(&place)?;
            } else if node == Node::Folder && fs::read_dir(&place)?.next().is_none() {
                fs::remove_dir(&place)?;
            } else if node != Node::Folder || will_be.is_some_and(|it| *it != Node::Folder) {
                move_to(&place, &backup.join(path))?;
                overridden.push(place);
            }
        }
        for name in added {
            let mut archive = self.open(name)?;
            // A build tool must see that the file is newer than what it has made in the pod.
            archive.set_preserve_mtime(false);
            for entry in archive.entries()? {
                let mut entry = entry?;
                if changed.contains(&entry.path()?.into_owned()) {
                    entry.unpack_in(folder).map_err(with_cause)?;
                }
            }
        }
        overridden.reverse();
        Ok(overridden)
    }

    fn list<'a>(&self, names: impl Iterator<Item = &'a String>) -> io::Result<BTreeMap<PathBuf, Node>> {
        let mut nodes = BTreeMap::new();
        for name in names {
            for entry in self.open(name)?.entries()? {
                let entry = entry?;
                let path = entry.path()?.into_owned();
                let node = match entry.header().entry_type() {
                    EntryType::Directory => Node::Folder,
                    EntryType::Symlink => Node::Link(entry.link_name()?.unwrap_or_default().into_owned()),
                    _ => Node::file(entry.header().mode()?, entry)?,
                };
                nodes.insert(path, node);
            }
        }
        Ok(nodes)
    }

    fn open(&self, name: &str) -> io::Result<tar::Archive<impl Read>> {
        Ok(tar::Archive::new(zstd::Decoder::new(File::open(self.0.join(name))?)?))
    }
}

impl Node {
    fn at(path: &Path) -> io::Result<Option<Self>> {
        Ok(Some(match path.symlink_metadata() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            Err(error) => return Err(error),
            Ok(found) if found.is_dir() => Self::Folder,
            Ok(found) if found.is_symlink() => Self::Link(path.read_link()?),
            Ok(found) if found.is_file() => Self::file(found.mode(), File::open(path)?)?,
            // Reading a pipe would block.
            Ok(found) => Self::file(found.mode(), io::empty())?,
        }))
    }

    fn file(mode: u32, contents: impl Read) -> io::Result<Self> {
        let hash = blake3::Hasher::new().update_reader(contents)?.finalize();
        Ok(Self::File { is_executable: mode & 0o100 != 0, hash })
    }
}

/// A folder is merged with one that is there already.
fn move_to(source: &Path, target: &Path) -> io::Result<()> {
    if target.is_dir() {
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            move_to(&entry.path(), &target.join(entry.file_name()))?;
        }
        return fs::remove_dir(source);
    }
    fs::create_dir_all(target.with_file_name(""))?;
    fs::rename(source, target)
}

/// The error names the file, and its source says why.
fn with_cause(error: io::Error) -> io::Error {
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
    io::Error::new(error.kind(), format!("{error}{}", cause.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn an_update_keeps_what_the_pod_wrote_unless_the_host_changed_it_too() {
        let top = tempfile::tempdir().unwrap();
        let shell = |folder: &str, script: &str| {
            fs::create_dir_all(top.path().join(folder)).unwrap();
            let output =
                Command::new("sh").args(["-ec", script]).current_dir(top.path().join(folder)).output();
            let output = output.unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        let pack = |name: &str| {
            let file = File::create(top.path().join(name)).unwrap();
            let mut archive = tar::Builder::new(zstd::Encoder::new(file, 1).unwrap());
            archive.follow_symlinks(false);
            archive.append_dir_all("", top.path().join("host")).unwrap();
            archive.into_inner().unwrap().finish().unwrap();
            [name.to_owned()]
        };
        let (archives, pod) = (Archives(top.path().into()), top.path().join("pod"));
        shell(
            "host",
            "mkdir gone used to-file; for f in edited theirs both removed gone/a used/a to-file/a; do echo old > $f; done",
        );
        let old = pack("old");
        archives.unpack(&old, &pod).unwrap();
        shell(
            "pod",
            "rm theirs; for f in made both used/made to-file/a to-file/made; do echo pod > $f; done",
        );
        shell(
            "host",
            "rm -r removed gone used to-file; ln -s both link; for f in edited both to-file; do echo new > $f; done",
        );

        let overridden = archives.update(&old, &pack("new"), &pod, &pod.join("saved")).unwrap();
        assert_eq!(overridden, ["both", "to-file", "to-file/a"].map(|name| pod.join(name)));
        let expected = "both:new edited:new link:new made:pod saved/both:pod saved/to-file/a:pod \
                        saved/to-file/made:pod to-file:new used/made:pod\n";
        assert_eq!(shell("pod", "test ! -e gone; echo $(grep -R '' * | LC_ALL=C sort)"), expected);
    }
}
