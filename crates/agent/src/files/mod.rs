//! Work on a view's files. Inside [`View::with_files`], plain paths mean what they mean in the view.

mod blocks;
mod plain;

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use sandtest_wire::Stream;
use sandtest_wire::agent::{Context, Fault, FileOp, WriteMode};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

pub use self::plain::open_in_view;
use self::plain::{copy, describe, list, open_regular, path_to_string, remove, rename};
use crate::serve::reply;
use crate::view::View;

const BLOCK_BYTES: usize = 256 << 10;
const SMALL_BYTES: usize = 64 << 10;

/// Handles one file operation. Without a view, paths are resolved in the agent's own mounts.
pub(crate) async fn handle(view: Option<Arc<View>>, op: FileOp, stream: Stream) -> io::Result<()> {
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
            call.on("resolve", path, |path| fs::canonicalize(path).and_then(path_to_string)).await
        }
        FileOp::ReadLink(path) => {
            call.on("read the link", path, |path| fs::read_link(path).and_then(path_to_string)).await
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

async fn run_in_view<T: Send + 'static>(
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
        reply(&mut self.stream, run_in_view(self.view, move || work(&path).context(action)).await).await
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
        let opened = run_in_view(self.view, move || open().context(action)).await;
        reply(&mut self.stream, opened.as_ref().map(|(_, length)| length).map_err(Clone::clone)).await?;
        if let Ok((file, length)) = opened {
            // Should this fail, the host sees fewer bytes than it was promised.
            let mut contents =
                BufReader::with_capacity(BLOCK_BYTES, tokio::fs::File::from_std(file).take(length));
            tokio::io::copy_buf(&mut contents, &mut self.stream).await?;
        }
        Ok(())
    }

    /// Reads a small file on the agent's own thread, which is faster than starting another. On any error it
    /// returns `None`, and [`Self::read`] tries again and reports it.
    fn read_small(&self, path: &Path, offset: u64, limit: u64) -> Option<Vec<u8>> {
        let (file, size) = open_in_view(self.view.as_ref()?.root()?, path, OFlags::RDONLY)?;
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
        let opened = run_in_view(self.view, open).await;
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
        let opened = run_in_view(self.view, open).await;
        reply(&mut self.stream, opened.as_ref().map(drop).map_err(Clone::clone)).await?;
        let Ok(mut file) = opened.map(tokio::fs::File::from_std) else { return Ok(()) };
        let mut contents = BufReader::with_capacity(BLOCK_BYTES, &mut self.stream);
        let copied = tokio::io::copy_buf(&mut contents, &mut file).await;
        let flushed = file.flush().await;
        let written = copied.and(flushed);
        // A file that is still open for writing cannot be run.
        drop(file.into_std().await);
        reply(&mut self.stream, written.context(action)).await
    }
}
