//! What the agent does for an owner that was killed, before it ends too.

use parking_lot::Mutex;
use sandtest_wire::agent::{Context, Remnant};
use sandtest_wire::{Stream, receive};

use crate::process::Processes;
use crate::view::Views;

#[derive(Default)]
pub(crate) struct Will(Mutex<Vec<Remnant>>);

impl Will {
    pub(crate) async fn follow(&self, mut stream: Stream) -> std::io::Result<()> {
        loop {
            let remnants: Vec<Remnant> = receive(&mut stream).await?;
            let is_last = remnants.is_empty();
            *self.0.lock() = remnants;
            if is_last {
                return Ok(());
            }
        }
    }

    /// Only folders can outlast the sandbox: those that were made among the host's files.
    pub(crate) async fn execute(&self, views: &Views, processes: &Processes) {
        let remnants = std::mem::take(&mut *self.0.lock());
        // Removing a folder lifts what was mounted on it, so nothing may run by then.
        if remnants.is_empty() || processes.kill_all().await.is_err() {
            return;
        }
        for remnant in remnants.into_iter().rev() {
            if let Remnant::Folder(id, path) = remnant
                && let Ok(view) = views.get(id)
            {
                // This fails if someone has put files in it, and then it is theirs.
                view.with_files(move || std::fs::remove_dir(path).context("remove a folder")).await.ok();
            }
        }
    }
}
