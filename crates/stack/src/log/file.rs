//! The log on disk: two files of JSON lines, of which the older is dropped when the newer is full.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use crate::LogLine;

const CURRENT: &str = "log.jsonl";
const PREVIOUS: &str = "log.previous.jsonl";
const MAX_FILE_BYTES: u64 = 4 << 20;

pub(super) struct LogFile {
    dir: PathBuf,
    file: File,
    size: u64,
}

impl LogFile {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let mut file = File::options().create(true).append(true).open(dir.join(CURRENT))?;
        let size = file.metadata()?.len();
        if size > 0 {
            // A keeper that was killed may have left half a line.
            file.write_all(b"\n")?;
        }
        Ok(Self { dir: dir.to_owned(), file, size })
    }

    pub fn append(&mut self, lines: &[LogLine]) -> io::Result<()> {
        if self.size >= MAX_FILE_BYTES {
            fs::rename(self.dir.join(CURRENT), self.dir.join(PREVIOUS))?;
            *self = Self::open(&self.dir)?;
        }
        let mut bytes = Vec::new();
        for line in lines {
            serde_json::to_writer(&mut bytes, line)?;
            bytes.push(b'\n');
        }
        self.size += bytes.len() as u64;
        self.file.write_all(&bytes)
    }
}

/// Visits every whole line that was saved in `dir`, oldest first.
pub(super) fn read(dir: &Path, mut visit: impl FnMut(LogLine)) -> io::Result<()> {
    for name in [PREVIOUS, CURRENT] {
        let file = match File::open(dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        for line in BufReader::new(file).split(b'\n') {
            if let Ok(line) = serde_json::from_slice(&line?) {
                visit(line);
            }
        }
    }
    Ok(())
}
