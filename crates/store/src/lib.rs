//! Cached layers and images.
//!
//! Everything that sandtest caches is an [`Entry`]: an immutable folder, named by a [`Key`] of all
//! that went into it, built under a lock and published atomically.

mod copy;
mod entry;
mod error;
mod file_hasher;
pub mod images;
mod inventory;
pub mod kernel;
mod key;
mod lock;
pub mod network;
mod place;
mod progress;
mod prune;
mod replace;
mod scratch;
mod staging;
mod store;
mod sync;
#[cfg(test)]
mod tests;
mod tree;
pub mod unpack;

pub use copy::is_copy_of;
pub use entry::Entry;
pub use error::{During, Error, advice, if_present};
pub use file_hasher::FileHasher;
pub use key::{Key, KeyBuilder};
pub use progress::{Bar, Progress, Update};
pub use prune::Pruned;
pub use replace::replace_file;
pub use scratch::Scratch;
pub use staging::{Claim, Reuse, Staging};
pub use store::Store;
pub use sync::sync_tree;
pub use tree::{children, remove_tree};

/// Runs blocking work off the runtime's thread. A panic there is a panic here.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
