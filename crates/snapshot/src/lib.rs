//! Saves the processes and files of a sandbox, and restores them in other sandboxes, as an ordinary user.
//!
//! Both [`save`] and [`Snapshot::restore`] are for a process with one thread that has joined the namespaces of
//! the sandbox's agent. State that this crate does not know how to save is refused.
//!
//! Anonymous memory is not copied by a restore. A [`Snapshot`] holds it in the memory of the calling process,
//! from which the restored processes are forked, and they move it into place.

mod arch;
mod data;
mod error;
mod files;
mod frozen;
mod image;
mod proc;
mod restore;
mod sandbox;
mod save;
#[expect(unsafe_code, reason = "the one place for system calls that have no safe wrapper")]
mod sys;
mod syscall;
pub mod tracee;

pub use self::error::{Error, Result};
pub use self::frozen::Frozen;
pub use self::image::Image;
pub use self::restore::Snapshot;
pub use self::sandbox::{Confinement, Sandbox};
pub use self::save::save;
pub use self::sys::run_in_child;
