//! A mount needs an existing mount point. So a protected path that is missing gets an empty placeholder
//! folder, for as long as any confinement needs it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{CleanupGuard, FileKind, Files};
use tokio::sync::Mutex;

use crate::rpc::Result;

/// The placeholder folders, with reference counts. Removing a folder detaches every mount on it, so it must
/// stay until its last user is done.
#[derive(Default)]
pub(crate) struct Placeholders(Mutex<HashMap<PathBuf, Placeholder>>);

struct Placeholder {
    users: usize,
    _guard: Option<CleanupGuard>,
}

impl Placeholders {
    /// Takes a reference to each placeholder at or above `path`, and adds it to `held`. With `create`, the
    /// missing folders are created first.
    pub(super) async fn hold(
        &self,
        files: &Files,
        path: &Path,
        create: bool,
        held: &mut Vec<PathBuf>,
    ) -> Result<()> {
        let mut made = self.0.lock().await;
        let create = create && files.stat_link(path).await.is_err();
        for folder in Vec::from_iter(path.ancestors()).into_iter().rev() {
            if create && files.stat_link(folder).await.is_err() {
                match files.create_dir(folder).await {
                    Ok(()) => {
                        let unused = || Placeholder { users: 0, _guard: files.guard_folder(folder) };
                        made.entry(folder.to_owned()).or_insert_with(unused);
                    }
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    // A confined process cannot create this folder either, so it needs no placeholder.
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory
                        ) =>
                    {
                        break;
                    }
                    Err(error) => return Err(super::unenforceable(error)),
                }
            }
            if let Some(placeholder) = made.get_mut(folder) {
                placeholder.users += 1;
                held.push(folder.to_owned());
            }
        }
        Ok(())
    }

    pub(super) async fn release(&self, files: &Files, held: Vec<PathBuf>) {
        let mut made = self.0.lock().await;
        for folder in held.into_iter().rev() {
            match made.get_mut(&folder) {
                Some(Placeholder { users: users @ 2.., .. }) => *users -= 1,
                _ => {
                    let _guarded = made.remove(&folder);
                    // This fails if files have been put in the folder meanwhile, and then the folder should
                    // stay.
                    if files.stat_link(&folder).await.is_ok_and(|found| found.kind == FileKind::Directory) {
                        files.remove(&folder).await.log_ignored();
                    }
                }
            }
        }
    }
}
