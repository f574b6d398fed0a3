//! Requests that open, read and write files, and list folders.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, FileType, Mode, OFlags, RawDir, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags, Result};

use super::{Call, path_to};
use crate::fuse::MAX_DATA_BYTES;
use crate::tree::Descriptor;

/// The flags that mean something here. `O_APPEND` comes with each write instead.
const PASSED_ON: OFlags = OFlags::ACCMODE.union(OFlags::TRUNC);

impl Call<'_> {
    pub(super) fn create(&mut self) -> Result<()> {
        let (flags, mode) = (OFlags::from_bits_retain(self.fields.u32()?), self.fields.u32()?);
        let name = self.fields.skip(8)?.name()?;
        // `O_EXCL` keeps this from opening a link, pipe or device that has appeared under this name.
        let only_new = (flags & PASSED_ON) | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let folder = self.tree.descriptor(self.node)?;
        let created = match rustix::fs::openat(folder, name, only_new, Mode::from_raw_mode(mode)) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => None,
            created => Some(Arc::new(created?)),
        };
        let node = self.reply_with_entry(name)?;
        let file = match created {
            Some(file) => file,
            None => self.reopen(node, flags).inspect_err(|_| self.tree.forget(node, 1))?,
        };
        self.hold(node, file, flags)
    }

    pub(super) fn open(&mut self) -> Result<()> {
        let flags = OFlags::from_bits_retain(self.fields.u32()?);
        let file = self.reopen(self.node, flags)?;
        self.hold(self.node, file, flags)
    }

    /// Opens a regular file. The guest must not open the host's pipes or devices.
    pub(super) fn reopen(&mut self, node: u64, flags: OFlags) -> Result<Descriptor> {
        if self.tree.node(node)?.kind != FileType::RegularFile {
            return Err(Errno::NXIO);
        }
        let (file, flags) = (self.tree.descriptor(node)?, (flags & PASSED_ON) | OFlags::CLOEXEC);
        rustix::fs::open(path_to(&file), flags, Mode::empty()).map(Arc::new)
    }

    fn hold(&mut self, node: u64, file: Descriptor, flags: OFlags) -> Result<()> {
        let node = self.tree.node(node)?;
        if !flags.contains(OFlags::WRONLY) {
            node.reader = Some(Arc::clone(&file));
        }
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            node.writer = Some(file);
        }
        node.open_count += 1;
        self.reply.opened(0, !node.live);
        Ok(())
    }

    pub(super) fn release(&mut self) -> Result<()> {
        let node = self.tree.node(self.node)?;
        node.open_count = node.open_count.saturating_sub(1);
        if node.open_count == 0 {
            (node.reader, node.writer) = (None, None);
        }
        Ok(())
    }

    pub(super) fn read(&mut self) -> Result<()> {
        let (mut offset, size) = (self.fields.skip(8)?.u64()?, self.fields.u32()?.min(MAX_DATA_BYTES));
        let file = self.tree.node(self.node)?.reader.as_ref().ok_or(Errno::BADF)?;
        let (reply, mut end) = (&mut self.reply.0, 0);
        let mut data = vec![0; size as usize];
        // To the guest, a short reply means the end of the file.
        while end < data.len()
            && let length @ 1.. = rustix::io::pread(file, &mut data[end..], offset)?
        {
            end += length;
            offset += length as u64;
        }
        reply.extend_from_slice(&data[..end]);
        Ok(())
    }

    pub(super) fn write(&mut self) -> Result<()> {
        const FROM_MAPPED_PAGE: u32 = 1;
        let fields = &mut self.fields;
        let (offset, size, origin) = (fields.skip(8)?.u64()?, fields.u32()?, fields.u32()?);
        let flags = OFlags::from_bits_retain(fields.skip(8)?.u32()?);
        let data = fields.skip(4)?.bytes(size as usize)?;
        // Only the host knows where the end is, if it appends too.
        let appends = flags.contains(OFlags::APPEND) && origin & FROM_MAPPED_PAGE == 0;
        let how = if appends { ReadWriteFlags::APPEND } else { ReadWriteFlags::empty() };
        let file = self.tree.node(self.node)?.writer.as_ref().ok_or(Errno::BADF)?;
        let written = rustix::io::pwritev2(file, &[IoSlice::new(data)], offset, how)?;
        self.reply.u32s([written.try_into().or(Err(Errno::OVERFLOW))?, 0]);
        Ok(())
    }

    pub(super) fn allocate(&mut self) -> Result<()> {
        let (offset, length, how) = (self.fields.skip(8)?.u64()?, self.fields.u64()?, self.fields.u32()?);
        let file = self.tree.node(self.node)?.writer.as_ref().ok_or(Errno::BADF)?;
        rustix::fs::fallocate(file, FallocateFlags::from_bits_retain(how), offset, length)
    }

    pub(super) fn sync(&mut self) -> Result<()> {
        let (handle, node) = (self.fields.u64()?, self.tree.node(self.node)?);
        let file = node.listings.get(&handle).or(node.writer.as_deref()).or(node.reader.as_deref());
        rustix::fs::fsync(file.ok_or(Errno::BADF)?)
    }

    pub(super) fn open_folder(&mut self) -> Result<()> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let listing = rustix::fs::openat(self.tree.descriptor(self.node)?, c".", flags, Mode::empty())?;
        let handle = self.tree.fresh_number();
        self.tree.node(self.node)?.listings.insert(handle, listing);
        self.reply.opened(handle, false);
        Ok(())
    }

    pub(super) fn list(&mut self) -> Result<()> {
        let (handle, position, max_bytes) = (self.fields.u64()?, self.fields.u64()?, self.fields.u32()?);
        let own = self.tree.attributes(self.node)?;
        let device_mark = own.inode ^ own.status.stx_ino;
        let listing = self.tree.node(self.node)?.listings.get(&handle).ok_or(Errno::BADF)?;
        rustix::fs::seek(listing, SeekFrom::Start(position))?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(listing, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let kind = match entry.file_type() {
                FileType::Unknown => 0,
                known => known.as_raw_mode() >> 12,
            };
            let (inode, next, name) =
                (entry.ino() ^ device_mark, entry.next_entry_cookie(), entry.file_name());
            if !self.reply.listed(max_bytes.min(MAX_DATA_BYTES) as usize, inode, next, kind, name.to_bytes())
            {
                break;
            }
        }
        Ok(())
    }
}
