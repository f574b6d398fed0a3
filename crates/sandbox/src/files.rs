use std::io;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use sandtest_wire::agent::{FileOp, Loan, Request, ViewId};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};

use crate::shortcut::Shortcut;
use crate::{Blocks, DirEntry, Error, Fault, Metadata, Sandbox, Stream, WriteMode};

/// A view's files, as its root user sees them. Paths are absolute, and links never lead out of the view.
#[derive(Clone, Debug)]
pub struct Files {
    sandbox: Sandbox,
    view: ViewId,
    shortcut: Option<Arc<Shortcut>>,
}

impl Files {
    pub(crate) fn new(sandbox: Sandbox, view: ViewId) -> Self {
        Self { sandbox, view, shortcut: None }
    }

    /// The same files, but read and replaced directly from the host where that gives the same result.
    ///
    /// The view's layers stay in use until the result and its clones are dropped.
    pub async fn with_shortcut(self) -> Result<Self, Error> {
        // Writes from the host would not count against the sandbox's memory limit.
        if !self.sandbox.limits().is_empty() {
            return Ok(self);
        }
        let root = self.sandbox.borrow(Loan::Root(self.view)).await?;
        Ok(Self { shortcut: root.and_then(Shortcut::new).map(Arc::new), ..self })
    }

    /// A whole file. One of more than `max_bytes` is an error of kind `FileTooLarge`.
    pub async fn read(&self, path: impl AsRef<Path>, max_bytes: u64) -> Result<Vec<u8>, Error> {
        let path = path.as_ref();
        if let Some(shortcut) = &self.shortcut
            && let Some(contents) = shortcut.read(path, max_bytes).await
        {
            return Ok(contents);
        }
        let reader = self.open(path, 0, max_bytes.saturating_add(1)).await?;
        if reader.remaining > max_bytes {
            let fault = Fault::new(
                format_args!("read {}", path.display()),
                format_args!("it has over {max_bytes} bytes"),
            );
            return Err(Fault { errno: Some(rustix::io::Errno::FBIG.raw_os_error()), ..fault }.into());
        }
        reader.into_bytes().await
    }

    /// Streams up to `limit` bytes of a regular file, from `offset` on.
    pub async fn open(&self, path: impl AsRef<Path>, offset: u64, limit: u64) -> Result<FileReader, Error> {
        let read = FileOp::Read { path: owned(path), offset, limit };
        let (remaining, stream) = self.sandbox.open(&Request::File(self.view, read)).await?;
        Ok(FileReader { stream, remaining })
    }

    /// Creates or replaces a file. Its folder must exist.
    pub async fn write(&self, path: impl AsRef<Path>, contents: &[u8]) -> Result<(), Error> {
        let path = path.as_ref();
        if let Some(shortcut) = &self.shortcut
            && let Some(written) = shortcut.replace(path, contents).await
        {
            return Ok(written?);
        }
        self.create(path, WriteMode::Replace).await?.write_from(contents).await
    }

    /// Opens a file for writing, and creates it if need be.
    pub async fn create(&self, path: impl AsRef<Path>, mode: WriteMode) -> Result<FileWriter, Error> {
        let ((), stream) =
            self.sandbox.open(&Request::File(self.view, FileOp::Write(owned(path), mode))).await?;
        Ok(FileWriter { sandbox: self.sandbox.clone(), stream })
    }

    /// Opens a regular file to read blocks of, or with `replace`, creates or empties it to write them.
    pub async fn blocks(&self, path: impl AsRef<Path>, replace: bool) -> Result<Blocks, Error> {
        let open = FileOp::Open { path: owned(path), replace };
        let ((), stream) = self.sandbox.open(&Request::File(self.view, open)).await?;
        Ok(Blocks::new(self.sandbox.clone(), stream))
    }

    /// Facts about what a path leads to.
    pub async fn stat(&self, path: impl AsRef<Path>) -> Result<Metadata, Error> {
        self.call(FileOp::Stat(owned(path))).await
    }

    /// Facts about a path itself, even if it is a link.
    pub async fn stat_link(&self, path: impl AsRef<Path>) -> Result<Metadata, Error> {
        self.call(FileOp::StatLink(owned(path))).await
    }

    /// A folder's entries, by name.
    pub async fn list(&self, path: impl AsRef<Path>) -> Result<Vec<DirEntry>, Error> {
        self.call(FileOp::List(owned(path))).await
    }

    /// A path with its links resolved.
    pub async fn canonicalize(&self, path: impl AsRef<Path>) -> Result<PathBuf, Error> {
        self.call(FileOp::Canonicalize(owned(path))).await
    }

    /// A link's target.
    pub async fn read_link(&self, path: impl AsRef<Path>) -> Result<PathBuf, Error> {
        self.call(FileOp::ReadLink(owned(path))).await
    }

    /// Creates one folder.
    pub async fn create_dir(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.call(FileOp::CreateDir(owned(path))).await
    }

    /// Creates a folder and its parents, unless they exist.
    pub async fn create_dir_all(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.call(FileOp::CreateDirAll(owned(path))).await
    }

    /// Removes a file, a link or an empty folder.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.call(FileOp::Remove(owned(path))).await
    }

    /// Returns a guard that has the folder removed, if it is empty, should this process die while holding it.
    pub fn guard_folder(&self, path: impl AsRef<Path>) -> Option<crate::CleanupGuard> {
        self.sandbox.guard(sandtest_wire::agent::CleanupItem::Folder(self.view, owned(path)))
    }

    /// Removes a file, a link or a whole folder.
    pub async fn remove_all(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.call(FileOp::RemoveAll(owned(path))).await
    }

    /// Moves a file or folder, also between mounts.
    pub async fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<(), Error> {
        self.call(FileOp::Rename(owned(from), owned(to))).await
    }

    /// Copies a file, a folder with all that it holds, or a link as a link.
    pub async fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<(), Error> {
        self.call(FileOp::Copy(owned(from), owned(to))).await
    }

    /// Creates a link at `path` that points to `target`.
    pub async fn symlink(&self, target: impl AsRef<Path>, path: impl AsRef<Path>) -> Result<(), Error> {
        self.call(FileOp::Link { path: owned(path), target: owned(target) }).await
    }

    /// Sets permission bits.
    pub async fn set_mode(&self, path: impl AsRef<Path>, mode: u32) -> Result<(), Error> {
        self.call(FileOp::SetMode(owned(path), mode)).await
    }

    async fn call<T: DeserializeOwned>(&self, op: FileOp) -> Result<T, Error> {
        self.sandbox.call(&Request::File(self.view, op)).await
    }
}

fn owned(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().to_owned()
}

/// A file's bytes. Getting fewer than were promised is an error, never an early end.
#[derive(Debug)]
pub struct FileReader {
    stream: Stream,
    remaining: u64,
}

impl FileReader {
    /// How many bytes are still to come.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// All that is still to come.
    pub async fn into_bytes(mut self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        self.read_to_end(&mut bytes).await.map_err(|error| Fault::new("read a file to its end", error))?;
        Ok(bytes)
    }
}

impl AsyncRead for FileReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.remaining == 0 || buffer.remaining() == 0 {
            return Poll::Ready(Ok(()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let arrived = (buffer.filled().len() - before) as u64;
        if arrived == 0 || arrived > self.remaining {
            buffer.set_filled(before);
            return Poll::Ready(Err(io::Error::other("the file changed or failed while it was read")));
        }
        self.remaining -= arrived;
        Poll::Ready(Ok(()))
    }
}

/// A file that is open for writing.
#[derive(Debug)]
pub struct FileWriter {
    sandbox: Sandbox,
    stream: Stream,
}

impl FileWriter {
    /// Writes all of `source`, and waits until the file has it.
    pub async fn write_from(mut self, mut source: impl AsyncRead + Unpin) -> Result<(), Error> {
        let copied = tokio::io::copy(&mut source, &mut self.stream).await;
        self.stream.shutdown().await.map_err(Error::Lost)?;
        // If the copy broke because the file could not take more, the reply says why.
        self.sandbox.reply::<()>(&mut self.stream).await?;
        Ok(copied.map(drop).map_err(|error| Fault::new("read what was to be written", error))?)
    }
}
