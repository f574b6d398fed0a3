//! What the sandbox's namespaces hold apart from any process.

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};

use crate::error::{Context, refuse};
use crate::image::Segment;
use crate::{Result, proc};

/// In a segment's mode.
const MARKED_FOR_REMOVAL: u32 = 0o1000;
/// As `/proc/net` shows them: the groups that every interface is in.
const ALL_HOSTS: [&str; 3] =
    ["010000E0", "ff020000000000000000000000000001", "ff010000000000000000000000000001"];

/// The System V segments, each with its size.
pub(super) fn segments() -> Result<Vec<(Segment, u64)>> {
    let read = |row: &str| {
        let mut words = row.split_whitespace();
        let (key, id) = (proc::number(words.next(), 10)?, proc::number(words.next(), 10)?);
        let segment = Segment { id, key, mode: proc::number(words.next(), 8)? };
        if segment.mode & MARKED_FOR_REMOVAL != 0 {
            refuse!("a System V segment is marked for removal");
        }
        Ok((segment, proc::number(words.next(), 10)?))
    };
    proc::text("sysvipc/shm")?.lines().skip(1).map(read).collect()
}

/// Refuses the objects that are not saved.
pub(super) fn refuse_others() -> Result<()> {
    for (table, what) in [("sem", "System V semaphores"), ("msg", "System V message queues")] {
        if proc::text(format_args!("sysvipc/{table}"))?.lines().count() > 1 {
            refuse!("the sandbox has {what}");
        }
    }
    if has_message_queues().context("list the message queues")? {
        refuse!("the sandbox has POSIX message queues");
    }
    // A kernel without these tables has no multicast.
    let [ipv4, ipv6] = ["net/igmp", "net/igmp6"].map(|table| proc::text(table).unwrap_or_default());
    let ipv4 =
        ipv4.lines().filter(|row| row.starts_with('\t')).filter_map(|row| row.split_whitespace().next());
    let ipv6 = ipv6.lines().filter_map(|row| row.split_whitespace().nth(2));
    if ipv4.chain(ipv6).any(|group| !ALL_HOSTS.contains(&group)) {
        refuse!("a socket has joined a multicast group");
    }
    Ok(())
}

fn has_message_queues() -> std::io::Result<bool> {
    let queues = match rustix::mount::fsopen("mqueue", FsOpenFlags::FSOPEN_CLOEXEC) {
        Err(rustix::io::Errno::NODEV) => return Ok(false),
        queues => queues?,
    };
    rustix::mount::fsconfig_create(&queues)?;
    let folder = rustix::mount::fsmount(&queues, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    Ok(std::fs::read_dir(proc::path_of(&folder))?.next().is_some())
}
