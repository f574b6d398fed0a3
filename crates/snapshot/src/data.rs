//! The data file, which holds the contents of a snapshot's pages and files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use crate::image::{Extent, PAGE};

const PAGE_BYTES: usize = 4096;
/// How much is read at a time. It fits in the processor's cache.
pub(crate) const CHUNK: u64 = 256 << 10;

/// Appends to the data file.
pub(crate) struct DataWriter<'a> {
    file: &'a File,
    end: u64,
}

impl<'a> DataWriter<'a> {
    pub fn new(file: &'a File) -> io::Result<Self> {
        file.set_len(0)?;
        Ok(Self { file, end: 0 })
    }

    /// Stores the pages of `bytes`, which belong at `offset`, unless they equal those of `base`.
    pub fn add(
        &mut self,
        offset: u64,
        bytes: &[u8],
        base: Base<'_>,
        extents: &mut Vec<Extent>,
    ) -> io::Result<()> {
        let differs = |(index, page): (usize, &[u8])| match base {
            Base::Zeros => page != &[0; PAGE_BYTES][..page.len()],
            Base::Bytes(base) => page != &base[index * PAGE_BYTES..][..page.len()],
            Base::Unknown => true,
        };
        let is_kept: Vec<_> = bytes.chunks(PAGE_BYTES).enumerate().map(differs).collect();
        let mut start = 0;
        for group in is_kept.chunk_by(PartialEq::eq) {
            let end = bytes.len().min(start + group.len() * PAGE_BYTES);
            if group[0] {
                self.append(offset + start as u64, &bytes[start..end], extents)?;
            }
            start = end;
        }
        Ok(())
    }

    fn append(&mut self, offset: u64, bytes: &[u8], extents: &mut Vec<Extent>) -> io::Result<()> {
        let (position, size) = (self.end, bytes.len() as u64);
        self.file.write_all_at(bytes, position)?;
        self.end = (position + size).next_multiple_of(PAGE);
        match extents.last_mut() {
            Some(last) if last.offset + last.size == offset && last.position + last.size == position => {
                last.size += size;
            }
            _ => extents.push(Extent { offset, size, position }),
        }
        Ok(())
    }

    /// Stores a file without its holes and its pages of zeros. .NET has a file with gigabytes of holes.
    pub fn add_file(&mut self, file: &File) -> io::Result<Vec<Extent>> {
        let (mut extents, mut offset) = (Vec::new(), 0);
        loop {
            let start = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
                Err(Errno::NXIO) => return Ok(extents),
                start => start?,
            };
            offset = rustix::fs::seek(file, SeekFrom::Hole(start))?;
            for chunk in chunks(start..offset) {
                self.add(chunk.start, &read(file, &chunk)?, Base::Zeros, &mut extents)?;
            }
        }
    }
}

/// What a restore has in place before the stored pages are written.
#[derive(Clone, Copy)]
pub(crate) enum Base<'a> {
    Zeros,
    Bytes(&'a [u8]),
    Unknown,
}

/// Splits `range` into pieces of at most [`CHUNK`] bytes.
pub(crate) fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let starts = std::iter::successors(Some(range.start), |start| Some(start + CHUNK));
    starts.take_while(move |&start| start < range.end).map(move |start| start..range.end.min(start + CHUNK))
}

pub(crate) fn read(file: &File, range: &Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(range.end - range.start).map_err(io::Error::other)?];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}

/// Writes stored contents to an empty file, and gives that its size.
pub(crate) fn fill(target: &File, size: u64, contents: &[Extent], data: &File) -> io::Result<()> {
    for extent in contents {
        rustix::fs::seek(target, SeekFrom::Start(extent.offset))?;
        let (mut position, end) = (extent.position, extent.position + extent.size);
        while position < end {
            let left = usize::try_from(end - position).map_err(io::Error::other)?;
            if rustix::fs::sendfile(target, data, Some(&mut position), left)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
    target.set_len(size)
}
