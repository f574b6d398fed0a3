//! What the end-to-end tests share.

pub mod desktop;
pub mod engine;
pub mod images;
pub mod microvm;
#[cfg(feature = "kubernetes")]
pub mod node;
mod outcome;
mod project;
mod tester;
pub mod tools;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use outcome::{Outcome, Run, Running};
pub use project::Project;
pub use tester::Tester;

/// Far more than anything takes on a busy machine, so that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(600);

/// The checkout's top folder.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The `SANDTEST_HOME` that the caller's tests share, so that downloads happen once.
pub fn shared_home() -> PathBuf {
    Tester::Caller.shared_home()
}

/// Polls until `found` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE / 10;
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Polls until `holds` is true.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// The machine's processes that have `word` among their arguments.
pub fn processes_with(word: &str) -> Vec<u32> {
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let has_word = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).contains(word))
    };
    pids.filter(has_word).collect()
}

/// Says why the calling test cannot run here; it then returns. In CI, this fails it.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI must not skip a test: {reason}");
    // Straight to stderr, because the harness hides what a passing test prints.
    std::io::Write::write_all(&mut std::io::stderr(), format!("skipped: {reason}\n").as_bytes()).unwrap();
}

/// A long time to `sleep` for, by which that process can be told from all others.
pub fn marker() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("600.{}{:04}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}
