//! The process that holds one snapshot. It runs on the host, and has one thread so that it can fork.
//!
//! Each message on its standard input carries two descriptors: a pidfd of an agent, and a socket on which the
//! host then talks to a [helper](super::helper) in that agent's sandbox. The first helpers save, until one
//! succeeds, and all later ones restore.

use std::fs::File;
use std::io::{self, BufReader, IoSliceMut, Seek};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::fs::MemfdFlags;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::ThreadNameSpaceType as Namespaces;
use sandtest_logging::LogIgnored;
use sandtest_snapshot::{Snapshot, run_in_child};
use sandtest_wire::agent::snapshot::Reply;
use sandtest_wire::agent::{Context, Fault};

use super::helper::Helper;
use crate::launch::has_nobody;

/// Serves until the host closes standard input.
pub fn run() -> Result<(), Fault> {
    let memory_file =
        |name| rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC).map(File::from).context("create a file");
    let data = memory_file("snapshot")?;
    let mut image = loop {
        let Some((agent, host)) = next_request().context("hear from the host")? else { return Ok(()) };
        let image = memory_file("image")?;
        let child = run_in_child(|| in_sandbox(&agent, host, |helper| helper.save(&image, &data)));
        if succeeds(child.context("start a helper")?) {
            break image;
        }
    };
    image.rewind().context("read the snapshot")?;
    let image = serde_json::from_reader(BufReader::new(image)).context("read the snapshot")?;
    let snapshot = Snapshot::load(image, data).map_err(|error| Fault::new("load the snapshot", error))?;
    while let Some((agent, host)) = next_request().context("hear from the host")? {
        run_in_child(|| in_sandbox(&agent, host, |helper| helper.restore(&snapshot)))
            .context("start a helper")?;
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    }
    Ok(())
}

fn next_request() -> io::Result<Option<(OwnedFd, UnixStream)>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        io::stdin(),
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let Some(RecvAncillaryMessage::ScmRights(mut descriptors)) = control.drain().next() else {
        return Ok(None);
    };
    Ok(descriptors.next().zip(descriptors.next().map(UnixStream::from)))
}

/// Joins the agent's namespaces and runs `work` in a child, since only a child can enter a PID namespace.
fn in_sandbox(agent: &OwnedFd, host: UnixStream, work: impl FnOnce(&mut Helper) -> io::Result<bool>) -> bool {
    let mut helper = Helper::new(host);
    let child = join(agent).and_then(|()| {
        run_in_child(|| {
            work(&mut helper)
                .inspect_err(|error| tracing::debug!(%error, "a helper has lost the host"))
                .unwrap_or(false)
        })
    });
    match child {
        Ok(child) => {
            // The host learns that the helper has died from the end of their connection.
            drop(helper);
            succeeds(child)
        }
        Err(error) => {
            helper.reply(&Reply::Refused(format!("cannot join the sandbox: {error}"))).log_ignored();
            false
        }
    }
}

fn join(agent: &OwnedFd) -> io::Result<()> {
    // Restored processes inherit these, and the agent has left them too.
    if rustix::process::geteuid().is_root() && has_nobody() {
        rustix::thread::set_thread_groups(&[])?;
    }
    let namespaces = Namespaces::USER
        | Namespaces::PROCESS_ID
        | Namespaces::MOUNT
        | Namespaces::NETWORK
        | Namespaces::INTER_PROCESS_COMMUNICATION
        | Namespaces::HOST_NAME_AND_NIS_DOMAIN_NAME;
    Ok(rustix::thread::move_into_thread_name_spaces(agent.as_fd(), namespaces)?)
}

fn succeeds(child: i32) -> bool {
    let ended = rustix::process::waitpid(Pid::from_raw(child), WaitOptions::empty());
    matches!(ended, Ok(Some((_, status))) if status.exit_status() == Some(0))
}
