//! Copying between the host and a view, as `cp -R` does: links stay links, and folders are merged.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{FileKind, Files, Metadata, WriteMode};
use tar::{EntryType, Header};
use tokio::sync::mpsc;
use tokio_util::io::SyncIoBridge;

use crate::wait::blocking;
use crate::{Error, Result};

/// Copies `from` on the host to `to` in the sandbox, or into `to` if that is a folder.
pub async fn copy_in(files: &Files, from: &Path, to: &Path) -> Result<()> {
    let into_folder = files.stat(to).await.is_ok_and(|found| found.kind == FileKind::Directory);
    let top = destination(from, to, into_folder)?;
    // `from` itself is followed if it is a link, but links beneath it are not.
    let mut pending = vec![(from.to_owned(), top, from.metadata().map_err(Error::io("read", from))?)];
    while let Some((from, to, metadata)) = pending.pop() {
        let mode = metadata.permissions().mode() & 0o777;
        if metadata.is_dir() {
            files.create_dir_all(&to).await?;
            for entry in from.read_dir().map_err(Error::io("list", &from))? {
                let entry = entry.map_err(Error::io("list", &from))?;
                let metadata = entry.metadata().map_err(Error::io("read", entry.path()))?;
                pending.push((entry.path(), to.join(entry.file_name()), metadata));
            }
        } else if metadata.is_symlink() {
            if files.stat_link(&to).await.is_ok_and(|found| found.kind != FileKind::Directory) {
                files.remove(&to).await?;
            }
            files.symlink(from.read_link().map_err(Error::io("read", &from))?, &to).await?;
        } else if metadata.is_file() {
            let source = tokio::fs::File::open(&from).await.map_err(Error::io("read", &from))?;
            write_inside(files, source, &to, mode).await?;
        } else {
            return Err(special_file_error(&from));
        }
    }
    Ok(())
}

/// Writes a file in the sandbox. An existing file is replaced atomically, because a shared mount can make it
/// a file of the host, or even the source itself.
async fn write_inside(files: &Files, source: tokio::fs::File, to: &Path, mode: u32) -> Result<()> {
    let write = async |path: &Path| {
        files.create(path, WriteMode::Replace).await?.write_from(source).await?;
        files.set_mode(path, mode).await
    };
    if !files.stat(to).await.is_ok_and(|found| found.kind == FileKind::File) {
        return Ok(write(to).await?);
    }
    let to = files.canonicalize(to).await?;
    let draft = to.with_file_name(format!(".sandtest-copy-{}", uuid::Uuid::new_v4().simple()));
    let replace = async {
        write(&draft).await?;
        match files.rename(&draft, &to).await {
            // A file that is itself a mount point can only be written in place.
            Err(sandtest_sandbox::Error::Refused(fault)) if fault.kind() == io::ErrorKind::ResourceBusy => {
                files.copy(&draft, &to).await?;
                files.remove(&draft).await
            }
            renamed => renamed,
        }
    };
    let replaced = replace.await;
    if replaced.is_err() {
        // The first error is the one to report.
        files.remove(&draft).await.log_ignored();
    }
    Ok(replaced?)
}

/// Copies `from` in the sandbox to `to` on the host, or into `to` if that is a folder.
///
/// Names and links come from the sandbox, so they go through the unpacker of image layers, which
/// writes nothing outside its folder.
pub async fn copy_out(files: &Files, from: &Path, to: &Path) -> Result<()> {
    let metadata = files.stat(from).await?;
    let is_folder = to.is_dir();
    let top = destination(from, to, is_folder)?;
    // Only the folders that the caller named are trusted: a link beneath them may be from an earlier copy.
    let boundary = if is_folder { to } else { to.parent().unwrap_or(to) };
    let name = top.strip_prefix(boundary).unwrap_or(&top).to_owned();
    let boundary = Path::new(".").join(boundary);
    let (reader, writer) = io::pipe().map_err(Error::io("copy", from))?;
    let (sender, receiver) = mpsc::channel(1);
    let archive = blocking(move || Ok(write_archive(receiver, writer)));
    let extract = blocking(move || Ok(sandtest_store::unpack::extract(reader, &boundary)?));
    let (walked, archived, extracted) =
        tokio::join!(walk(files, from, name, metadata, sender), archive, extract);
    walked?;
    match archived? {
        // A broken pipe only means that the extraction has stopped, so its result is reported instead.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("copy", from)(error)),
        _ => extracted,
    }
}

/// Where a copy of `from` goes.
fn destination(from: &Path, to: &Path, is_folder: bool) -> Result<PathBuf> {
    let ends_with = |path: &Path, end: &str| path.as_os_str().as_encoded_bytes().ends_with(end.as_bytes());
    match from.file_name() {
        Some(name) if is_folder && !ends_with(from, "/.") => Ok(to.join(name)),
        _ if !is_folder && ends_with(to, "/") => {
            Err(Error::Usage(format!("there is no folder {}", to.display())))
        }
        _ => Ok(to.to_owned()),
    }
}

enum Item {
    Folder,
    Link(PathBuf),
    File(u64, Box<dyn io::Read + Send>),
}

async fn walk(
    files: &Files,
    from: &Path,
    name: PathBuf,
    metadata: Metadata,
    archive: mpsc::Sender<(PathBuf, Metadata, Item)>,
) -> Result<()> {
    let mut pending = vec![(from.to_owned(), name, metadata)];
    while let Some((path, name, metadata)) = pending.pop() {
        let item = match metadata.kind {
            FileKind::Directory => {
                let entries = files.list(&path).await?.into_iter();
                pending.extend(
                    entries.map(|entry| (path.join(&entry.name), name.join(&entry.name), entry.metadata)),
                );
                Item::Folder
            }
            FileKind::Symlink => Item::Link(files.read_link(&path).await?),
            FileKind::File => {
                let reader = files.open(&path, 0, u64::MAX).await?;
                Item::File(reader.remaining(), Box::new(SyncIoBridge::new(reader)))
            }
            FileKind::Other => return Err(special_file_error(&path)),
        };
        if name != OsStr::new("") && archive.send((name, metadata, item)).await.is_err() {
            break;
        }
    }
    Ok(())
}

fn write_archive(mut items: mpsc::Receiver<(PathBuf, Metadata, Item)>, out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(out);
    while let Some((name, metadata, item)) = items.blocking_recv() {
        let mut header = Header::new_gnu();
        header.set_mode(metadata.mode & 0o777);
        let modified = metadata.modified.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        header.set_mtime(modified.unwrap_or_default().as_secs());
        header.set_size(0);
        match item {
            Item::Folder => {
                header.set_entry_type(EntryType::Directory);
                archive.append_data(&mut header, name, io::empty())?;
            }
            Item::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                archive.append_link(&mut header, name, target)?;
            }
            Item::File(size, contents) => {
                header.set_size(size);
                archive.append_data(&mut header, name, contents)?;
            }
        }
    }
    archive.finish()
}

fn special_file_error(path: &Path) -> Error {
    Error::Usage(format!("cannot copy {}: it is a device, pipe or socket", path.display()))
}
