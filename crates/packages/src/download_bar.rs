use std::collections::HashMap;

use parking_lot::Mutex;
use rattler::install::{Reporter, Transaction};
use rattler_conda_types::{PrefixRecord, RepoDataRecord};
use sandtest_store::{Bar, Progress};

/// Adds up rattler's reports on each package into one bar.
pub(crate) struct DownloadBar {
    bar: Bar,
    /// By rattler's operation number, which the callbacks below return so that every later index is the same.
    packages: Mutex<HashMap<usize, Download>>,
}

struct Download {
    size: u64,
    counted: u64,
}

impl DownloadBar {
    pub(crate) fn new(progress: &Progress, label: String, records: &[RepoDataRecord]) -> Self {
        Self { bar: progress.bytes(label, records.iter().map(size).sum()), packages: Mutex::default() }
    }

    /// A retry starts again from zero, and the bar waits for it to catch up.
    fn reach(&self, operation: usize, bytes: u64) {
        if let Some(download) = self.packages.lock().get_mut(&operation) {
            let reached = bytes.clamp(download.counted, download.size);
            self.bar.advance(reached - download.counted);
            download.counted = reached;
        }
    }
}

pub(crate) fn size(record: &RepoDataRecord) -> u64 {
    record.package_record.size.unwrap_or(0)
}

impl Reporter for DownloadBar {
    fn on_populate_cache_start(&self, operation: usize, record: &RepoDataRecord) -> usize {
        self.packages.lock().insert(operation, Download { size: size(record), counted: 0 });
        operation
    }

    fn on_download_start(&self, operation: usize) -> usize {
        operation
    }

    fn on_download_progress(&self, operation: usize, bytes: u64, _total: Option<u64>) {
        self.reach(operation, bytes);
    }

    fn on_populate_cache_complete(&self, operation: usize) {
        self.reach(operation, u64::MAX);
    }

    // The trait has no defaults.
    fn on_transaction_start(&self, _: &Transaction<PrefixRecord, RepoDataRecord>) {}
    fn on_transaction_operation_start(&self, _: usize) {}
    fn on_validate_start(&self, _: usize) -> usize {
        0
    }
    fn on_validate_complete(&self, _: usize) {}
    fn on_download_completed(&self, _: usize) {}
    fn on_unlink_start(&self, _: usize, _: &PrefixRecord) -> usize {
        0
    }
    fn on_unlink_complete(&self, _: usize) {}
    fn on_link_start(&self, _: usize, _: &RepoDataRecord) -> usize {
        0
    }
    fn on_link_complete(&self, _: usize) {}
    fn on_transaction_operation_complete(&self, _: usize) {}
    fn on_transaction_complete(&self) {}
    fn on_post_link_start(&self, _: &str, _: &str) -> usize {
        0
    }
    fn on_post_link_complete(&self, _: usize, _: bool) {}
    fn on_pre_unlink_start(&self, _: &str, _: &str) -> usize {
        0
    }
    fn on_pre_unlink_complete(&self, _: usize, _: bool) {}
}
