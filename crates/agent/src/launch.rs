//! Starting an agent in new namespaces. This part runs on the host.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::process::{Pid, getegid, geteuid};
use sandtest_wire::agent::{Context, Fault, Start, UNPRIVILEGED_ID, User};

use crate::sys;

/// The `argv[0]` that tells the sandtest binary to be an agent.
pub const PROGRAM_NAME: &str = "sandtest-agent";
/// The agent's threads are short-lived, and glibc would otherwise map a heap for each.
const ONE_HEAP: &str = "MALLOC_ARENA_MAX=1";
/// Holds the first request ahead of time, so that the agent can act on it while the host is still busy.
const START_VARIABLE: &str = "SANDTEST_START";

/// Starts `binary` as the first process of new namespaces, with `socket` as its standard input.
///
/// `start` is its first request, if that is known yet. `before_start` runs before the agent does. The caller
/// must reap the process.
pub fn launch(
    binary: &Path,
    start: Option<&Start>,
    socket: BorrowedFd<'_>,
    stderr: BorrowedFd<'_>,
    before_start: impl FnOnce(Pid) -> Result<(), Fault>,
) -> Result<Pid, Fault> {
    let null = File::options().write(true).open("/dev/null").context("open /dev/null")?;
    let start = start.map(serde_json::to_string).transpose().context("describe the sandbox")?;
    let env = start.map(|start| format!("{START_VARIABLE}={start}")).into_iter().chain([ONE_HEAP.to_owned()]);
    let program = sys::Program::new([binary.as_os_str().as_encoded_bytes()], [PROGRAM_NAME], env)
        .context(format_args!("run {}", binary.display()))?;
    let map_nobody = geteuid().is_root() && has_nobody();
    sys::start_agent(&program, [socket, null.as_fd(), stderr], map_nobody, |pid| {
        before_start(pid)?;
        map_ids(pid, map_nobody)
    })
}

/// The first request, if [`launch`] passed it in the environment.
pub(crate) fn start_from_environment() -> Option<Start> {
    serde_json::from_str(&std::env::var(START_VARIABLE).ok()?).ok()
}

/// Makes the caller root of the sandbox.
///
/// If the caller is the host's root, the sandbox's root would own the host's system files. So `nobody` is
/// mapped too, and the agent reads those files as `nobody`. No command ever runs under that id.
fn map_ids(agent: Pid, map_nobody: bool) -> Result<(), Fault> {
    let nobody_line = |id| if map_nobody { format!("{UNPRIVILEGED_ID} {id} 1\n") } else { String::new() };
    let users = format!("0 {} 1\n{}", geteuid().as_raw(), nobody_line(User::NOBODY.uid));
    let groups = format!("0 {} 1\n{}", getegid().as_raw(), nobody_line(User::NOBODY.gid));
    write_maps(agent, &users, &groups, map_nobody)
}

/// Gives a new user namespace its ids. Only a privileged caller may let it change groups.
pub(crate) fn write_maps(process: Pid, users: &str, groups: &str, may_set_groups: bool) -> Result<(), Fault> {
    let setgroups = if may_set_groups { "allow" } else { "deny" };
    [("setgroups", setgroups), ("uid_map", users), ("gid_map", groups)].iter().try_for_each(|(file, text)| {
        fs::write(format!("/proc/{}/{file}", process.as_raw_nonzero()), text)
            .context(format_args!("write the user namespace's {file}"))
    })
}

/// Whether `nobody` is mapped here. In a user namespace with a single id it is not, but root owns no system
/// files there either.
pub(crate) fn has_nobody() -> bool {
    fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| {
        map.lines().any(|line| {
            let numbers: Vec<u64> = line.split_whitespace().filter_map(|number| number.parse().ok()).collect();
            matches!(numbers[..], [first, _, count] if (first..first + count).contains(&User::NOBODY.uid.into()))
        })
    })
}
