//! Long-lived stacks. Each has one keeper: a process that owns the stack and serves it on a socket.

mod activity;
mod end;
mod launch;
mod process;
mod serve;
mod warm;

pub use self::end::{StopMode, remove, stop};
pub(crate) use self::launch::{IfPresent, bring_up};
pub use self::launch::{KEEPER_NAME, Up};
pub use self::process::keep;
pub use self::warm::{WarmFolder, WarmListener};
