//! Blocking file operations on plain paths.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::thread::gettid;
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{DirEntry, FileKind, Metadata};

/// A regular file of the view whose top folder is `root`, and its size, without entering the view.
///
/// Links cannot lead out of the view. Any failure gives `None`: the caller tries again inside the view, which
/// reports the error.
pub fn open_in_view(root: impl AsFd, path: &Path, access: OFlags) -> Option<(File, u64)> {
    let flags = access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let file = File::from(rustix::fs::openat2(root, path, flags, Mode::empty(), within).ok()?);
    let size = file.metadata().ok().filter(fs::Metadata::is_file)?.len();
    Some((file, size))
}

/// Opens a regular file and refuses anything else, since a pipe could block and a device has no end.
pub(super) fn open_regular(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(file),
        metadata if metadata.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Errno::INVAL.into()),
    }
}

pub(super) fn describe(metadata: fs::Metadata) -> Metadata {
    let kind = match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Directory,
        kind if kind.is_symlink() => FileKind::Symlink,
        _ => FileKind::Other,
    };
    let time = |time: io::Result<SystemTime>| time.ok().filter(|&time| time >= SystemTime::UNIX_EPOCH);
    let (modified, created) = (time(metadata.modified()), time(metadata.created()));
    Metadata { kind, size: metadata.len(), mode: metadata.mode() & 0o7777, modified, created }
}

pub(super) fn path_to_string(path: PathBuf) -> io::Result<String> {
    path.into_os_string().into_string().map_err(|_| io::Error::other("it leads to a path that is not UTF-8"))
}

pub(super) fn list(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.metadata().map(describe) {
            Ok(metadata) => {
                entries.push(DirEntry { name: entry.file_name().to_string_lossy().into_owned(), metadata })
            }
            // The entry was just removed, or is a host file that the sandbox may not access.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
            Err(error) => return Err(error),
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

pub(super) fn remove(path: &Path, recursive: bool) -> io::Result<()> {
    match fs::symlink_metadata(path)?.is_dir() {
        true if recursive => fs::remove_dir_all(path),
        true => fs::remove_dir(path),
        false => fs::remove_file(path),
    }
}

/// Falls back to copying, since the kernel cannot rename across mounts or rename a lower layer's folder.
pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => move_by_copying(from, to),
        renamed => renamed,
    }
}

/// Copies to a temporary name beside `to` and renames that, so that `to` is replaced only where a rename
/// would replace it.
fn move_by_copying(from: &Path, to: &Path) -> io::Result<()> {
    let source = fs::symlink_metadata(from)?;
    // Two mounts can show one file.
    if fs::symlink_metadata(to).is_ok_and(|target| is_same(&source, &target)) {
        return Ok(());
    }
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let draft = to.with_file_name(format!(".sandtest-move-{}-{now}", gettid().as_raw_nonzero()));
    if let Err(error) = copy(from, &draft).and_then(|()| fs::rename(&draft, to)) {
        // The temporary copy may not exist.
        remove(&draft, true).log_ignored();
        return Err(error);
    }
    remove(from, true)
}

pub(super) fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let source = fs::symlink_metadata(from)?;
    if source.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    // Copying a folder into itself would never end, and copying a file onto itself would empty it.
    let is_source = |path: &Path| fs::metadata(path).is_ok_and(|other| is_same(&source, &other));
    let existing = to.ancestors().find_map(|path| fs::canonicalize(path).ok()).unwrap_or_default();
    if existing.ancestors().any(is_source) {
        return Err(Errno::INVAL.into());
    }
    if source.is_dir() {
        fs::create_dir_all(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            copy(&from.join(&name), &to.join(&name))?;
        }
    } else {
        let mut contents = open_regular(from, File::options().read(true))?;
        io::copy(
            &mut contents,
            &mut open_regular(to, File::options().write(true).create(true).truncate(true))?,
        )?;
    }
    fs::set_permissions(to, source.permissions())
}

fn is_same(a: &fs::Metadata, b: &fs::Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_between_mounts_loses_nothing_that_a_rename_would_keep() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        fs::create_dir(at("folder")).unwrap();
        fs::write(at("folder/new"), "new").unwrap();
        fs::write(at("old"), "old").unwrap();
        rustix::fs::mknodat(rustix::fs::CWD, at("pipe"), rustix::fs::FileType::Fifo, Mode::RWXU, 0).unwrap();

        for (from, kind) in [
            ("missing", io::ErrorKind::NotFound),
            ("pipe", io::ErrorKind::InvalidInput),
            ("folder", io::ErrorKind::NotADirectory),
        ] {
            assert_eq!(move_by_copying(&at(from), &at("old")).unwrap_err().kind(), kind, "{from}");
        }
        move_by_copying(&at("old"), &at("old")).unwrap();
        assert_eq!(fs::read_to_string(at("old")).unwrap(), "old");

        move_by_copying(&at("folder"), &at("moved")).unwrap();
        move_by_copying(&at("moved/new"), &at("old")).unwrap();
        assert_eq!(fs::read_to_string(at("old")).unwrap(), "new");
        let names: Vec<_> = list(top.path()).unwrap().into_iter().map(|entry| entry.name).collect();
        assert_eq!(names, ["moved", "old", "pipe"]);
    }
}
