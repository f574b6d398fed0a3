//! The file that a report is written to. Only an earlier report of the same kind is ever replaced.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandtest_store::replace_file;

use crate::failure::Failure;

/// How much of a file is read to tell whether it is a report.
const HEAD_BYTES: u64 = 2048;

/// A kind of report that an option writes to a file.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub option: &'static str,
    pub name: &'static str,
    /// Whether a file that starts with this text is such a report, from any release.
    pub recognises: fn(&str) -> bool,
}

/// Buffers a report, and writes it when it is flushed.
pub(super) struct ReportFile {
    path: PathBuf,
    /// A pipe, a device, or the file that a standard stream is redirected to.
    stream: Option<File>,
    contents: Vec<u8>,
}

impl ReportFile {
    /// Checks that `path` may be written, and changes nothing.
    pub fn check(path: &Path, kind: Kind) -> Result<Self, Failure> {
        let metadata = match path.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            metadata => Some(metadata.map_err(unwritable(path))?),
        };
        let stream = match metadata {
            None => None,
            Some(metadata) if !metadata.is_file() => {
                Some(File::options().write(true).open(path).map_err(unwritable(path))?)
            }
            Some(metadata) => standard_stream(&metadata),
        };
        if stream.is_none() && path.exists() {
            let mut head = Vec::new();
            let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
            if read.map_err(unwritable(path))? > 0 && !(kind.recognises)(&String::from_utf8_lossy(&head)) {
                return Err(Failure::usage(format!(
                    "`{}` would replace {}, which is not {} of sandtest's; name another file, or delete that one",
                    kind.option,
                    path.display(),
                    kind.name
                )));
            }
        }
        Ok(Self { path: path.to_owned(), stream, contents: Vec::new() })
    }

    /// Empties the file, so that a run that is killed leaves no earlier run's result behind.
    pub fn clear(&mut self) -> Result<(), Failure> {
        if let Some(folder) = self.path.parent() {
            std::fs::create_dir_all(folder).map_err(unwritable(&self.path))?;
        }
        self.flush().map_err(unwritable(&self.path))
    }
}

impl Write for ReportFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.contents.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.stream {
            Some(stream) => stream.write_all(&std::mem::take(&mut self.contents)),
            None => replace_file(&self.path, &self.contents),
        }
    }
}

/// Standard output or error, if it leads to this file. Replacing that would lose what else they carry.
fn standard_stream(file: &std::fs::Metadata) -> Option<File> {
    let streams = [rustix::stdio::stdout(), rustix::stdio::stderr()].into_iter();
    let mut streams = streams.filter_map(|stream| stream.try_clone_to_owned().ok()).map(File::from);
    streams
        .find(|stream| stream.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (file.dev(), file.ino())))
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::usage(format!("cannot write {}: {error}", path.display()))
}
