//! Version 2 gives controllers only to the children of a cgroup that holds no process itself.

use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use sandtest_wire::agent::Context;

use super::write;
use crate::Fault;
use crate::machine::number_after;

/// Where sandtest's own processes go to make room.
pub(super) const OWN_LEAF: &str = "sandtest.self";
/// How often to move the members, since a process that forks before it is moved leaves a child behind.
const ROUNDS: usize = 20;

/// Lets the children of our cgroup use `controller`.
pub(super) fn delegate(own: &Path, controller: &str) -> Result<(), Fault> {
    // The kernel would take `cpu` and `pids` from an occupied cgroup too, and then let no process into its
    // children. Only the root, which has no type, is exempt.
    if own.join("cgroup.type").exists() {
        vacate(own)?;
    }
    write(&own.join("cgroup.subtree_control"), &format!("+{controller}"))
}

fn vacate(own: &Path) -> Result<(), Fault> {
    let leaf = own.join(OWN_LEAF);
    for _ in 0..ROUNDS {
        let members =
            fs::read_to_string(own.join("cgroup.procs")).context(format_args!("read {}", own.display()))?;
        let members = Vec::from_iter(members.lines().filter_map(|member| member.parse().ok()));
        if members.is_empty() {
            return Ok(());
        }
        if members.iter().any(|&member| !is_ours(member) && folder_of(member).exists()) {
            break;
        }
        fs::create_dir_all(&leaf).context(format_args!("create {}", leaf.display()))?;
        for member in members {
            match write(&leaf.join("cgroup.procs"), &member.to_string()) {
                Err(fault) if folder_of(member).exists() => return Err(fault),
                _ => {}
            }
        }
    }
    Err(Fault::new(format_args!("divide the cgroup {}", own.display()), "other programs run in it"))
}

/// Whether `process` is a sandtest, such as a keeper's client, or was started by one.
fn is_ours(process: u64) -> bool {
    let Ok(program) = env::current_exe() else { return false };
    let parent = |&child: &u64| number_after(&folder_of(child).join("status"), "PPid:");
    iter::successors(Some(process), parent)
        .any(|process| fs::read_link(folder_of(process).join("exe")).is_ok_and(|path| path == program))
}

fn folder_of(process: u64) -> PathBuf {
    Path::new("/proc").join(process.to_string())
}
