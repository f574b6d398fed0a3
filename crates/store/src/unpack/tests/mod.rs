mod copies;
mod layers;
mod random;

use std::path::{Path, PathBuf};
use std::process::Command;

use tar::{EntryType, Header};

use super::{Error, LayerWriter};
use crate::tests::new_store;
use crate::{Scratch, Store};

pub(crate) const MODIFIED: u64 = 1_000_000_000;

/// An archive with a member for each of `members`, names unchecked:
/// `folder/`, `file=contents`, `symlink->target`, `hardlink=>original`, `fifo|` or `device!`,
/// each perhaps followed by a space and an octal mode. Any other text is an empty file.
pub(crate) fn archive(members: &[impl AsRef<str>]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for member in members.iter().map(AsRef::as_ref) {
        let (member, mode) = member.split_once(' ').unwrap_or((member, "755"));
        let marks = [
            ("->", EntryType::Symlink),
            ("=>", EntryType::Link),
            ("=", EntryType::Regular),
            ("|", EntryType::Fifo),
            ("!", EntryType::Char),
        ];
        let plain = if member.ends_with('/') { EntryType::Directory } else { EntryType::Regular };
        let marked = marks.iter().find_map(|(mark, kind)| Some((member.split_once(mark)?, *kind)));
        let ((name, rest), kind) = marked.unwrap_or(((member, ""), plain));
        let (contents, target) = if kind.is_file() { (rest, "") } else { ("", rest) };

        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(u32::from_str_radix(mode, 8).unwrap());
        header.set_mtime(MODIFIED);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, contents.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

/// What the kernel shows when it stacks `layers` (bottom first), in the notation of [`archive`].
pub(crate) fn mounted(layers: &[&Path]) -> Vec<String> {
    const LIST: &str = r#"
        mount -t overlay -o "userxattr,lowerdir=$1:$PWD" none "$PWD" && cd "$PWD" &&
        find . -mindepth 1 \( -type d -printf '%P/' -o -type l -printf '%P->%l' -o -type p -printf '%P|' \
            -o -type f -printf '%P=' -exec cat {} \; -o -printf '%P!' \) \
            \( -type l -o -perm 755 -o -printf ' %m' \) -printf '\n'"#;
    let empty = tempfile::tempdir().unwrap();
    let lower: Vec<&str> = layers.iter().rev().map(|layer| layer.to_str().unwrap()).collect();
    let mut list = Command::new("unshare");
    list.args(["-Urm", "sh", "-c", LIST, "sh", &lower.join(":")]).current_dir(&empty);
    let output = list.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let mut files: Vec<String> = String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect();
    files.sort();
    files
}

/// A place to unpack in, with a folder beside it that must stay as it is.
struct Site {
    scratch: Scratch,
    _store: (tempfile::TempDir, Store),
}

impl Site {
    fn new() -> Self {
        let store = new_store();
        let site = Self { scratch: store.1.scratch().unwrap(), _store: store };
        std::fs::create_dir(site.outside()).unwrap();
        std::fs::write(site.outside().join("secret"), "secret").unwrap();
        site
    }

    fn outside(&self) -> PathBuf {
        self.scratch.path().join("outside")
    }

    fn folder(&self) -> PathBuf {
        tempfile::tempdir_in(self.scratch.path()).unwrap().keep()
    }

    /// Unpacks each group of archives into a folder of its own.
    fn stack<'a>(&self, groups: impl IntoIterator<Item = &'a [Vec<u8>]>) -> Result<Vec<PathBuf>, Error> {
        let mut folders: Vec<PathBuf> = Vec::new();
        for group in groups {
            let top = self.folder();
            let mut writer = LayerWriter::new(&top, &paths(&folders))?;
            group.iter().try_for_each(|archive| writer.apply(archive.as_slice()))?;
            writer.finish()?;
            folders.push(top);
        }
        Ok(folders)
    }

    /// Changes with any write, link or change of mode or time.
    fn outside_stamps(&self) -> Vec<crate::Key> {
        let files = walkdir::WalkDir::new(self.outside()).into_iter();
        let stamp = |file: std::fs::Metadata| {
            use std::os::unix::fs::MetadataExt;
            let facts = format!("{} {}", file.mode(), file.nlink());
            crate::Key::builder(&facts).add_key(crate::file_hasher::stamp(&file)).finish()
        };
        files.map(|file| stamp(file.unwrap().metadata().unwrap())).collect()
    }
}

fn paths(folders: &[PathBuf]) -> Vec<&Path> {
    folders.iter().map(PathBuf::as_path).collect()
}

/// Checks the mounted result with a folder for each layer, and with all but the first in one.
#[track_caller]
fn assert_stacks_to(layers: &[Vec<u8>], expected: &[impl AsRef<str>]) {
    let site = Site::new();
    let expected: Vec<&str> = expected.iter().map(AsRef::as_ref).collect();
    assert_eq!(mounted(&paths(&site.stack(layers.chunks(1)).unwrap())), expected, "apart");
    assert_eq!(mounted(&paths(&site.stack([&layers[..1], &layers[1..]]).unwrap())), expected, "flattened");
}
