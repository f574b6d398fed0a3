//! Anonymous memory at an address of our choice.

use std::ffi::c_void;
use std::io;
use std::ops::Range;

use super::check;

/// Private anonymous memory, which takes no room until it is written.
pub(crate) struct Region {
    start: *mut c_void,
    size: usize,
}

impl Region {
    /// Fails if anything is mapped there already.
    pub fn at(addresses: Range<u64>) -> io::Result<Self> {
        let number = |value: u64| usize::try_from(value).map_err(io::Error::other);
        let wanted = std::ptr::without_provenance_mut(number(addresses.start)?);
        let size = number(addresses.end - addresses.start)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: with `MAP_FIXED_NOREPLACE`, no memory that is in use is touched.
        match unsafe { libc::mmap(wanted, size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self { start, size }),
        }
    }

    /// The memory at these addresses. It panics unless they are in the region.
    pub fn bytes(&mut self, addresses: Range<u64>) -> &mut [u8] {
        // SAFETY: the region is readable and writable, reads as zeros at first, and belongs to `self`.
        let all = unsafe { std::slice::from_raw_parts_mut(self.start.cast::<u8>(), self.size) };
        let offset = |address| usize::try_from(address).unwrap_or(usize::MAX).wrapping_sub(self.start.addr());
        &mut all[offset(addresses.start)..offset(addresses.end)]
    }

    /// Asks the kernel to hold these addresses in huge pages.
    pub fn collapse(&mut self, addresses: Range<u64>) -> io::Result<()> {
        const COLLAPSE: libc::c_int = 25;
        let bytes = self.bytes(addresses);
        // SAFETY: this advice leaves the contents as they are.
        check(unsafe { libc::madvise(bytes.as_mut_ptr().cast(), bytes.len(), COLLAPSE) }).map(drop)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: every reference into the region has borrowed `self`, so none is left.
        unsafe { libc::munmap(self.start, self.size) };
    }
}
