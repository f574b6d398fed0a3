//! The clean-up that the agent runs before it exits, if the sandbox's owner was killed.

use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{CleanupItem, Context};
use sandtest_wire::{Stream, receive};

use crate::process::Processes;
use crate::view::Views;

#[derive(Default)]
pub(crate) struct CleanupList(Mutex<Vec<CleanupItem>>);

impl CleanupList {
    pub(crate) async fn follow(&self, mut stream: Stream) -> std::io::Result<()> {
        loop {
            let items: Vec<CleanupItem> = receive(&mut stream).await?;
            let is_last = items.is_empty();
            *self.0.lock() = items;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Removes the listed folders. Only they can outlast the sandbox, since they may be among the host's files.
    pub(crate) async fn execute(&self, views: &Views, processes: &Processes) {
        let items = std::mem::take(&mut *self.0.lock());
        // Removing a folder detaches what is mounted on it, so every process must be killed first.
        if items.is_empty() || processes.kill_all().await.is_err() {
            return;
        }
        for item in items.into_iter().rev() {
            if let CleanupItem::Folder(id, path) = item
                && let Ok(view) = views.get(id)
            {
                // This fails if someone has put files in the folder, which should then stay.
                view.with_files(move || std::fs::remove_dir(path).context("remove a folder"))
                    .await
                    .log_ignored();
            }
        }
    }
}
