//! The layout of FUSE's messages, version 7.31. Numbers are those of the kernel's `fuse.h`.

use std::ffi::CStr;
use std::time::Duration;

use bytes::{Buf, BufMut};
use rustix::fs::{StatVfs, Statx, StatxTimestamp};
use rustix::io::{Errno, Result};

pub(crate) mod opcode {
    pub const LOOKUP: u32 = 1;
    pub const FORGET: u32 = 2;
    pub const GETATTR: u32 = 3;
    pub const SETATTR: u32 = 4;
    pub const READLINK: u32 = 5;
    pub const SYMLINK: u32 = 6;
    pub const MKNOD: u32 = 8;
    pub const MKDIR: u32 = 9;
    pub const UNLINK: u32 = 10;
    pub const RMDIR: u32 = 11;
    pub const RENAME: u32 = 12;
    pub const LINK: u32 = 13;
    pub const OPEN: u32 = 14;
    pub const READ: u32 = 15;
    pub const WRITE: u32 = 16;
    pub const STATFS: u32 = 17;
    pub const RELEASE: u32 = 18;
    pub const FSYNC: u32 = 20;
    pub const INIT: u32 = 26;
    pub const OPENDIR: u32 = 27;
    pub const READDIR: u32 = 28;
    pub const RELEASEDIR: u32 = 29;
    pub const FSYNCDIR: u32 = 30;
    pub const CREATE: u32 = 35;
    pub const DESTROY: u32 = 38;
    pub const IOCTL: u32 = 39;
    pub const BATCH_FORGET: u32 = 42;
    pub const FALLOCATE: u32 = 43;
    pub const RENAME2: u32 = 45;
}

/// The most that one request reads or writes.
pub(crate) const MAX_DATA_BYTES: u32 = 1 << 20;
pub(crate) const MAX_REQUEST_BYTES: usize = MAX_DATA_BYTES as usize + 4096;
const REPLY_HEADER_BYTES: usize = 16;

/// What is left of a request. One that ends early is invalid.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn u32(&mut self) -> Result<u32> {
        self.0.try_get_u32_le().or(Err(Errno::INVAL))
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.0.try_get_u64_le().or(Err(Errno::INVAL))
    }

    pub fn bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or(Errno::INVAL)
    }

    pub fn skip(&mut self, length: usize) -> Result<&mut Self> {
        self.bytes(length).map(|_| self)
    }

    pub fn text(&mut self) -> Result<&'a CStr> {
        let text = CStr::from_bytes_until_nul(self.0).or(Err(Errno::INVAL))?;
        self.skip(text.count_bytes() + 1).map(|_| text)
    }

    /// A name within a folder. Only a guest that has been tampered with sends one that leads elsewhere.
    pub fn name(&mut self) -> Result<&'a CStr> {
        let name = self.text()?;
        let leads_elsewhere =
            matches!(name.to_bytes(), b"" | b"." | b"..") || name.to_bytes().contains(&b'/');
        if leads_elsewhere { Err(Errno::INVAL) } else { Ok(name) }
    }
}

/// A file's attributes, and how long the guest may cache them.
#[derive(Clone, Copy)]
pub(crate) struct Attributes {
    pub status: Statx,
    /// Unlike the host's number, it is unique among all exports.
    pub inode: u64,
    pub lifetime: Duration,
}

/// A reply, with room for its header in front.
pub(crate) struct Reply(pub Vec<u8>);

impl Reply {
    pub fn new() -> Self {
        Self(vec![0; REPLY_HEADER_BYTES])
    }

    pub fn finish(mut self, request: u64, outcome: Result<()>) -> Vec<u8> {
        if outcome.is_err() {
            self.0.truncate(REPLY_HEADER_BYTES);
        }
        let length = u32::try_from(self.0.len()).unwrap_or(u32::MAX);
        let mut header = &mut self.0[..];
        header.put_u32_le(length);
        header.put_i32_le(outcome.map_or_else(|errno| -errno.raw_os_error(), |()| 0));
        header.put_u64_le(request);
        self.0
    }

    pub fn u32s<const N: usize>(&mut self, numbers: [u32; N]) -> &mut Self {
        self.0.extend_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
        self
    }

    pub fn u64s<const N: usize>(&mut self, numbers: [u64; N]) -> &mut Self {
        self.0.extend_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        self
    }

    pub fn init(&mut self, read_ahead: u32, offered: u32) {
        const ASYNC_READ: u32 = 1;
        const ATOMIC_O_TRUNC: u32 = 1 << 3;
        const BIG_WRITES: u32 = 1 << 5;
        /// Cached contents are dropped when a file's modification time changes.
        const AUTO_INVAL_DATA: u32 = 1 << 12;
        const PARALLEL_DIROPS: u32 = 1 << 18;
        const MAX_PAGES: u32 = 1 << 22;
        let wanted = ASYNC_READ | ATOMIC_O_TRUNC | BIG_WRITES | AUTO_INVAL_DATA | PARALLEL_DIROPS | MAX_PAGES;
        let (default_backlog, nanosecond_times, pages) = (0, 1, MAX_DATA_BYTES >> 12);
        self.u32s([
            7,
            31,
            read_ahead,
            offered & wanted,
            default_backlog,
            MAX_DATA_BYTES,
            nanosecond_times,
            pages,
        ]);
        self.u32s([0; 8]);
    }

    /// The node that a name leads to, which the guest may cache for `lifetime`.
    pub fn entry(&mut self, node: u64, lifetime: Duration, attributes: &Attributes) {
        self.u64s([node, 0, lifetime.as_secs(), attributes.lifetime.as_secs()]);
        self.u32s([lifetime.subsec_nanos(), attributes.lifetime.subsec_nanos()]).status(attributes);
    }

    /// A missing name, which the guest may cache for `lifetime`.
    pub fn no_entry(&mut self, lifetime: Duration) {
        self.u64s([0, 0, lifetime.as_secs(), 0]).u32s([lifetime.subsec_nanos(), 0]).u32s([0; 22]);
    }

    pub fn attributes(&mut self, attributes: &Attributes) {
        let lifetime = attributes.lifetime;
        self.u64s([lifetime.as_secs()]).u32s([lifetime.subsec_nanos(), 0]).status(attributes);
    }

    fn status(&mut self, Attributes { status, inode, .. }: &Attributes) {
        let times = [status.stx_atime, status.stx_mtime, status.stx_ctime];
        self.u64s([*inode, status.stx_size, status.stx_blocks]);
        self.u64s(times.map(|time: StatxTimestamp| time.tv_sec.cast_unsigned()));
        self.u32s(times.map(|time| time.tv_nsec));
        let (mode, device) = (status.stx_mode.into(), 0);
        self.u32s([mode, status.stx_nlink, status.stx_uid, status.stx_gid, device, status.stx_blksize, 0]);
    }

    pub fn opened(&mut self, handle: u64, keep_cached_contents: bool) {
        const KEEP_CACHE: u32 = 1 << 1;
        self.u64s([handle]).u32s([if keep_cached_contents { KEEP_CACHE } else { 0 }, 0]);
    }

    /// Adds one name of a listing, unless the reply would then be longer than `max_bytes`.
    pub fn listed(&mut self, max_bytes: usize, inode: u64, next: u64, kind: u32, name: &[u8]) -> bool {
        let end = (self.0.len() + 24 + name.len()).next_multiple_of(8);
        let fits = end - REPLY_HEADER_BYTES <= max_bytes;
        if fits && let Ok(length) = u32::try_from(name.len()) {
            self.u64s([inode, next]).u32s([length, kind]).0.extend_from_slice(name);
            self.0.resize(end, 0);
        }
        fits
    }

    pub fn space(&mut self, space: &StatVfs) {
        let sizes = [space.f_bsize, space.f_namemax, space.f_frsize].map(|size| size.try_into().unwrap_or(0));
        self.u64s([space.f_blocks, space.f_bfree, space.f_bavail, space.f_files, space.f_ffree]);
        self.u32s(sizes).u32s([0; 7]);
    }
}
