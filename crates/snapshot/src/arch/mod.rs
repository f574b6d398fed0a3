//! What differs between processors. Both modules have the same items.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod native;

use std::io;

use serde::{Deserialize, Serialize};

pub(crate) use self::native::*;
use crate::error::{Context, refuse};
use crate::syscall::words;
use crate::{Result, sys};

/// `NT_PRSTATUS`. The kernel numbers its sets of registers as it does the notes of a core file.
const GENERAL_REGISTERS: usize = 1;

/// Calls that fail with EINTR for any stop, which the program would otherwise never have seen.
const INTERRUPTED_BY_A_STOP: &[i64] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
];

/// A thread's general registers, in the kernel's order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registers(pub Vec<u64>);

impl Registers {
    pub fn read(tid: i32) -> Result<Self> {
        let bytes = sys::register_set(tid, GENERAL_REGISTERS).context("read registers")?;
        if bytes.len() != size_of::<libc::user_regs_struct>() {
            refuse!("is not a 64-bit program");
        }
        Ok(Self(words(&bytes).collect()))
    }

    pub fn write(&self, tid: i32) -> Result<()> {
        self.write_within_call(tid)?;
        forget_call(tid).context("set registers")
    }

    /// Like [`write`](Self::write), but the call that the thread is in goes on.
    pub fn write_within_call(&self, tid: i32) -> Result<()> {
        let bytes = Vec::from_iter(self.0.iter().flat_map(|word| word.to_ne_bytes()));
        sys::set_register_set(tid, GENERAL_REGISTERS, &bytes).context("set registers")
    }
}

/// Further sets of a thread's registers, each with its number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RegisterSets(Vec<(usize, Vec<u8>)>);

impl RegisterSets {
    /// Those of `sets` that this processor and this kernel have.
    pub fn read(tid: i32, sets: &[usize]) -> Result<Self> {
        let mut found = Vec::new();
        for &set in sets {
            found.extend(optional_set(tid, set).context("read vector registers")?.map(|bytes| (set, bytes)));
        }
        Ok(Self(found))
    }

    pub fn write(&self, tid: i32) -> Result<()> {
        let written = self.0.iter().try_for_each(|(set, bytes)| sys::set_register_set(tid, *set, bytes));
        written.context("set vector registers")
    }
}

fn optional_set(tid: i32, set: usize) -> io::Result<Option<Vec<u8>>> {
    match sys::register_set(tid, set) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(None),
        bytes => bytes.map(Some),
    }
}
