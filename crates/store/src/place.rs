//! Where the store goes when the home folder cannot hold it, as in most containers.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, StatVfsMountFlags, access, statfs, statvfs};

/// The volume of our own image, GitLab's cache volume, and the usual places for large temporary files.
const PARENTS: [&str; 4] = ["/var/lib/sandtest", "/cache", "/var/tmp", "/tmp"];
const OVERLAY: u32 = 0x794c_7630;
/// virtiofs is FUSE too.
const FUSE: u32 = 0x6573_5546;
const PLAN_9: u32 = 0x0102_1997;
const TMPFS: u32 = 0x0102_1994;

/// A folder to use in place of `cache` and `state`, if they are unfit and something else is fit.
pub(crate) fn substitute(cache: Option<&Path>, state: Option<&Path>) -> Option<PathBuf> {
    let takes_layers = |path: &Path| !is_on(path, &[OVERLAY, FUSE, PLAN_9]);
    // What a user has stored stays where it is.
    let is_used = |state: &Path| state.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    if (cache.is_some_and(takes_layers) && state.is_some_and(takes_layers)) || state.is_some_and(is_used) {
        return None;
    }
    let is_fit = |parent: &&Path| {
        access(*parent, Access::WRITE_OK).is_ok()
            && statvfs(*parent).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
            && takes_layers(parent)
            && !is_on(parent, &[TMPFS])
    };
    let parent = PARENTS.into_iter().map(Path::new).find(is_fit)?;
    Some(parent.join(format!("sandtest-{}", rustix::process::geteuid().as_raw())))
}

/// Whether `path`, which need not exist yet, is on one of these kinds of file system.
fn is_on(path: &Path, kinds: &[u32]) -> bool {
    let found = path.ancestors().find_map(|path| statfs(path).ok());
    found.and_then(|found| u32::try_from(found.f_type).ok()).is_some_and(|kind| kinds.contains(&kind))
}
