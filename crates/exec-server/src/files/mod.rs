//! The `fs/` methods.

mod change;
mod checkout;
mod handles;
mod read;
mod scope;
mod walk;
mod watch;

pub(crate) use self::change::{copy, create_directory, remove, write};
pub(crate) use self::handles::{close, open, read_block, write_block};
pub(crate) use self::read::{canonicalize, metadata, metadata_batch, read};
pub(crate) use self::walk::{read_directory, walk};
pub(crate) use self::watch::watch_missing;
