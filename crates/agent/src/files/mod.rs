//! Work on a view's files. Inside [`View::with_files`], plain paths mean what they mean in the view.

mod blocks;

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::io::Errno;
use sandtest_wire::Stream;
use sandtest_wire::agent::{Context, DirEntry, Fault, FileKind, FileOp, Metadata, WriteMode};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use crate::serve::reply;
use crate::view::View;

const BLOCK_BYTES: usize = 256 << 10;
const SMALL_BYTES: usize = 64 << 10;

/// Without a view, the files are the agent's own.
pub(crate) async fn answer(view: Option<Arc<View>>, op: FileOp, stream: Stream) -> io::Result<()> {
    let call = Call { view, stream };
    match op {
        FileOp::Read { path, offset, limit } => call.read(path, offset, limit).await,
        FileOp::Write(path, mode) => call.write(path, mode).await,
        FileOp::Open { path, replace } => call.open(path, replace).await,
        FileOp::Stat(path) => call.on("find", path, |path| fs::metadata(path).map(describe)).await,
        FileOp::StatLink(path) => {
            call.on("find", path, |path| fs::symlink_metadata(path).map(describe)).await
        }
        FileOp::List(path) => call.on("list", path, list).await,
        FileOp::Canonicalize(path) => {
            call.on("resolve", path, |path| fs::canonicalize(path).and_then(text)).await
        }
        FileOp::ReadLink(path) => {
            call.on("read the link", path, |path| fs::read_link(path).and_then(text)).await
        }
        FileOp::CreateDir(path) => call.on("create", path, |path| fs::create_dir(path)).await,
        FileOp::CreateDirAll(path) => call.on("create", path, |path| fs::create_dir_all(path)).await,
        FileOp::Remove(path) => call.on("remove", path, |path| remove(path, false)).await,
        FileOp::RemoveAll(path) => call.on("remove", path, |path| remove(path, true)).await,
        FileOp::Rename(from, to) => {
            call.on(&format!("move {} to", from.display()), to, move |to| rename(&from, to)).await
        }
        FileOp::Copy(from, to) => {
            call.on(&format!("copy {} to", from.display()), to, move |to| copy(&from, to)).await
        }
        FileOp::Link { path, target } => call.on("create the link", path, |path| symlink(target, path)).await,
        FileOp::SetMode(path, mode) => {
            call.on("set the mode of", path, move |path| {
                fs::set_permissions(path, Permissions::from_mode(mode))
            })
            .await
        }
    }
}

struct Call {
    view: Option<Arc<View>>,
    stream: Stream,
}

async fn within<T: Send + 'static>(
    view: Option<Arc<View>>,
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    match view {
        Some(view) => view.with_files(work).await,
        None => tokio::task::spawn_blocking(work).await.context("work on files")?,
    }
}

impl Call {
    async fn on<T: Serialize + Send + 'static>(
        mut self,
        verb: &str,
        path: PathBuf,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<()> {
        let action = format!("{verb} {}", path.display());
        reply(&mut self.stream, within(self.view, move || work(&path).context(action)).await).await
    }

    async fn read(mut self, path: PathBuf, offset: u64, limit: u64) -> io::Result<()> {
        if let Some(contents) = self.read_small(&path, offset, limit) {
            reply(&mut self.stream, Ok(contents.len())).await?;
            return self.stream.write_all(&contents).await;
        }
        let action = format!("read {}", path.display());
        let open = move || {
            let mut file = open_regular(&path, File::options().read(true))?;
            let length = file.metadata()?.len().saturating_sub(offset).min(limit);
            file.seek(io::SeekFrom::Start(offset)).map(|_| (file, length))
        };
        let opened = within(self.view, move || open().context(action)).await;
        reply(&mut self.stream, opened.as_ref().map(|(_, length)| length).map_err(Clone::clone)).await?;
        if let Ok((file, length)) = opened {
            // Should this fail, the host sees fewer bytes than it was promised.
            let mut contents =
                BufReader::with_capacity(BLOCK_BYTES, tokio::fs::File::from_std(file).take(length));
            tokio::io::copy_buf(&mut contents, &mut self.stream).await?;
        }
        Ok(())
    }

    /// Reads on the agent's own thread, if that takes less than starting another. Errors are left to [`Self::read`].
    fn read_small(&self, path: &Path, offset: u64, limit: u64) -> Option<Vec<u8>> {
        let file = self.view.as_ref()?.open_here(path)?;
        let size = file.metadata().ok().filter(fs::Metadata::is_file)?.len();
        let length = usize::try_from(size.saturating_sub(offset).min(limit)).ok();
        let mut contents = vec![0; length.filter(|&length| length <= SMALL_BYTES)?];
        file.read_exact_at(&mut contents, offset).ok().map(|()| contents)
    }

    async fn open(mut self, path: PathBuf, replace: bool) -> io::Result<()> {
        let open = move || {
            open_regular(
                &path,
                File::options().read(!replace).write(replace).create(replace).truncate(replace),
            )
            .context(format_args!("open {}", path.display()))
        };
        let opened = within(self.view, open).await;
        reply(&mut self.stream, opened.as_ref().map(drop).map_err(Clone::clone)).await?;
        let Ok(file) = opened else { return Ok(()) };
        blocks::serve(file, self.stream).await
    }

    async fn write(mut self, path: PathBuf, mode: WriteMode) -> io::Result<()> {
        let action = format!("write {}", path.display());
        let opening = action.clone();
        let open = move || {
            let append = mode == WriteMode::Append;
            open_regular(&path, File::options().write(true).create(true).append(append).truncate(!append))
                .context(opening)
        };
        let opened = within(self.view, open).await;
        reply(&mut self.stream, opened.as_ref().map(drop).map_err(Clone::clone)).await?;
        let Ok(mut file) = opened.map(tokio::fs::File::from_std) else { return Ok(()) };
        let mut contents = BufReader::with_capacity(BLOCK_BYTES, &mut self.stream);
        let written = tokio::io::copy_buf(&mut contents, &mut file).await.and(file.flush().await);
        // A file that is still open for writing cannot be run.
        drop(file.into_std().await);
        reply(&mut self.stream, written.context(action)).await
    }
}

/// Opening a pipe must not block, and a device has no end.
fn open_regular(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() => Ok(file),
        metadata if metadata.is_dir() => Err(Errno::ISDIR.into()),
        _ => Err(Errno::INVAL.into()),
    }
}

fn describe(metadata: fs::Metadata) -> Metadata {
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

fn text(path: PathBuf) -> io::Result<String> {
    path.into_os_string().into_string().map_err(|_| io::Error::other("it leads to a path that is not UTF-8"))
}

fn list(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.metadata().map(describe) {
            Ok(metadata) => {
                entries.push(DirEntry { name: entry.file_name().to_string_lossy().into_owned(), metadata })
            }
            // Removed just now, or one of the host's that is closed to the sandbox.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
            Err(error) => return Err(error),
        }
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

fn remove(path: &Path, recursive: bool) -> io::Result<()> {
    match fs::symlink_metadata(path)?.is_dir() {
        true if recursive => fs::remove_dir_all(path),
        true => fs::remove_dir(path),
        false => fs::remove_file(path),
    }
}

/// The kernel renames neither between mounts nor a folder that comes from a lower layer.
fn rename(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            if fs::symlink_metadata(to).is_ok() {
                remove(to, false)?;
            }
            copy(from, to).and_then(|()| remove(from, true))
        }
        renamed => renamed,
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let source = fs::symlink_metadata(from)?;
    if source.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    // Into itself, a folder would never end; onto itself, a file would be emptied.
    let is_source = |path: &Path| {
        fs::metadata(path).is_ok_and(|other| (other.dev(), other.ino()) == (source.dev(), source.ino()))
    };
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
