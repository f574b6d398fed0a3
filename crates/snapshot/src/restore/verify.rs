//! Comparing restored processes with their image, which shows what this kernel has restored differently.

use std::fmt::Debug;
use std::time::Duration;

use crate::Result;
use crate::error::refuse;
use crate::image::{Address, Backing, FileKind, Image, OpenFile, Process, SocketState};

pub(super) fn compare(saved: &Image, restored: &Image) -> Result<()> {
    let pids = |image: &Image| image.processes.iter().map(|process| process.pid).collect::<Vec<_>>();
    if pids(saved) != pids(restored) {
        refuse!("other processes came back than were saved");
    }
    for (was, is) in saved.processes.iter().zip(&restored.processes) {
        compare_process(was, is, saved, restored).map_err(|error| error.about(&was.name, was.pid))?;
    }
    same("pipes", &saved.pipes, &restored.pipes)
}

fn compare_process(was: &Process, is: &Process, saved: &Image, restored: &Image) -> Result<()> {
    same("parent or group", &was.family, &is.family)?;
    same("attributes", &was.attributes, &is.attributes)?;
    same("mappings", &coverage(was), &coverage(is))?;
    let threads = |process: &Process| process.threads.iter().map(|thread| thread.tid).collect::<Vec<_>>();
    same("threads", &threads(was), &threads(is))?;
    was.threads.iter().zip(&is.threads).try_for_each(|(was, is)| same("state of a thread", was, is))?;
    let timers = |process: &Process| {
        process.timers.posix.iter().map(|it| (it.id, it.clock, it.event)).collect::<Vec<_>>()
    };
    same("timers", &timers(was), &timers(is))?;
    let table = |process: &Process| {
        process
            .descriptors
            .iter()
            .map(|it| (it.number, it.close_on_exec, it.locks.clone()))
            .collect::<Vec<_>>()
    };
    same("descriptors", &table(was), &table(is))?;
    let files = |process: &Process| {
        let held = process.descriptors.iter().map(|descriptor| descriptor.open_file);
        held.chain([process.program, process.working_directory]).collect::<Vec<_>>()
    };
    for (was, is) in files(was).into_iter().zip(files(is)) {
        same("open files", &comparable(was, saved), &comparable(is, restored))?;
    }
    Ok(())
}

fn same<T: PartialEq + Debug>(what: &str, was: &T, is: &T) -> Result<()> {
    if was != is {
        tracing::debug!(?was, ?is, "a restore differs from its image");
        refuse!("came back with other {what}");
    }
    Ok(())
}

/// The mappings without their backing, and joined where they touch, since the kernel merges them as it likes.
fn coverage(process: &Process) -> Vec<(u64, u64, impl PartialEq + Debug + use<>)> {
    let mut ranges: Vec<(u64, u64, _)> = Vec::new();
    for it in &process.mappings {
        let flags = it.flags & !libc::MAP_NORESERVE;
        let traits =
            (it.protection, it.protection_key, flags, it.advice.clone(), it.backing == Backing::Kernel);
        match ranges.last_mut() {
            Some((_, end, last)) if *end == it.start && *last == traits => *end = it.end(),
            _ => ranges.push((it.start, it.end(), traits)),
        }
    }
    ranges
}

/// An open file without what may differ after a restore. Its peer, if it has one, is named by who holds it.
fn comparable(index: usize, image: &Image) -> (OpenFile, Option<(i32, i32)>) {
    let (mut file, mut peer) = (image.open_files[index].clone(), None);
    match &mut file.kind {
        FileKind::Unnamed(memory) => {
            *memory = usize::try_from(image.shared_memory[*memory].size).unwrap_or(0);
            file.flags &= (libc::O_ACCMODE | libc::O_APPEND | libc::O_NONBLOCK).cast_unsigned();
        }
        FileKind::Timer { ticks, left, .. } => (*ticks, *left) = (0, Duration::ZERO),
        FileKind::Signals { .. } | FileKind::Process { .. } | FileKind::ProcFile(_) => file.holder = None,
        FileKind::Socket(socket) => {
            socket.traffic = (0, 0);
            // Binding a connection to its old address sets this, which then has no effect.
            if !matches!(socket.state, SocketState::Unconnected | SocketState::Listening { .. }) {
                socket.options.retain(|it| (it.level, it.name) != (libc::IPPROTO_IPV6, libc::IPV6_V6ONLY));
            }
            match &mut socket.state {
                SocketState::Paired(other) => peer = image.open_files[std::mem::take(other)].holder,
                SocketState::Ended { .. } => socket.address = Address::Unbound,
                _ => {}
            }
        }
        _ => {}
    }
    (file, peer)
}
