//! System calls for starting a virtual machine, and for running inside one.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

/// Has KVM create a machine with one processor, and throws it away.
pub fn try_kvm(device: &File) -> io::Result<()> {
    const CREATE_VM: libc::Ioctl = 0xAE01;
    const CREATE_VCPU: libc::Ioctl = 0xAE41;
    let create = |parent: &dyn AsRawFd, request| {
        // SAFETY: both requests take a number, not a pointer.
        let created = unsafe { libc::ioctl(parent.as_raw_fd(), request, 0_usize) };
        if created < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: what either returns on success is a new descriptor that nothing else owns.
        Ok(unsafe { OwnedFd::from_raw_fd(created) })
    };
    create(&create(device, CREATE_VM)?, CREATE_VCPU).map(drop)
}

/// The processor's time stamp counter, where there is one.
pub fn time_stamp_counter() -> Option<u64> {
    // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
    #[cfg(target_arch = "x86_64")]
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Sets the machine's clock to this long after 1970.
pub fn set_clock(time: Duration) -> io::Result<()> {
    let time = libc::timespec { tv_sec: time.as_secs().cast_signed(), tv_nsec: time.subsec_nanos().into() };
    // SAFETY: the time outlives the call, which only reads it.
    let result = unsafe { libc::clock_settime(libc::CLOCK_REALTIME, &raw const time) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
