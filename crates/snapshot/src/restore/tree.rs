//! Making the processes and threads, each with its old id.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Signal};

use super::layout::Layout;
use super::open_files::Opened;
use super::script::{Script, Scripts, step};
use super::{memory, process};
use crate::arch::USER_END;
use crate::error::{Context, refuse};
use crate::image::{Backing, Image, Process};
use crate::save::{clocks, kernel_mappings, syscall_instruction};
use crate::syscall::wait_for_stop;
use crate::{Result, proc, sys};

const NEW_THREAD: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;
const NEW_TIME_NAMESPACE: i32 = 0x80;
const UNREGISTER_RSEQ: i32 = 1;

/// Chooses the ids that the kernel gives out.
pub(super) struct Forker {
    last_pid_file: File,
    last_pid: i32,
}

impl Forker {
    pub fn new(last_pid: i32) -> Result<Self> {
        let file = File::options().write(true).open("/proc/sys/kernel/ns_last_pid");
        Ok(Self { last_pid_file: file.context("choose process ids")?, last_pid })
    }

    /// Makes every process, with one thread and nothing mapped but the layout.
    pub fn fork_tree(
        &self,
        image: &Image,
        layout: &Layout,
        opened: &Opened,
        scripts: &mut Scripts,
    ) -> Result<()> {
        let blank = blank_process(image, layout, opened, scripts)?;
        for (index, process) in image.processes.iter().enumerate() {
            let (pid, is_top) = (process.pid, process.family.parent == 1);
            let mut fork = scripts.new_script();
            pass_on_copies(&mut fork, image, index, layout);
            let forked = self.clone(
                if is_top { blank } else { process.family.parent },
                pid,
                libc::SIGCHLD,
                fork,
                scripts,
            );
            let placed = forked.and_then(|()| {
                scripts.run(pid, |script| {
                    if is_top {
                        for namespace in &opened.namespaces[process.confinement] {
                            step!(script, SYS_setns, namespace.as_raw_fd(), 0);
                        }
                    }
                    if process.family.session == pid {
                        step!(script, SYS_setsid);
                    } else if process.family.group == pid {
                        step!(script, SYS_setpgid, 0, 0);
                    }
                })
            });
            placed.map_err(|error| error.about(&process.name, pid))?;
        }
        // Its children pass to the agent.
        let killed =
            Pid::from_raw(blank).map_or(Ok(()), |blank| rustix::process::kill_process(blank, Signal::KILL));
        killed.context("end a process")?;
        sys::wait(blank, true).map(drop).context("end a process")
    }

    /// Makes the other threads of a process, and gives every thread its state apart from its registers.
    pub fn start_threads(&self, process: &Process, scripts: &mut Scripts) -> Result<()> {
        for thread in &process.threads[1..] {
            self.clone(process.pid, thread.tid, NEW_THREAD, scripts.new_script(), scripts)?;
        }
        let mut running = Vec::new();
        for thread in &process.threads {
            let mut script = scripts.new_script();
            process::restore_thread(&mut script, thread);
            running.push(scripts.start(thread.tid, script)?);
        }
        running.into_iter().try_for_each(|script| scripts.finish(script).map(drop))
    }

    /// Has later processes get the ids that they would have got in the saved sandbox.
    pub fn finish(self) -> Result<()> {
        self.set_last_pid(self.last_pid)
    }

    /// Has `parent` run `script` and then clone itself. We choose the id, so it needs no privilege for that.
    fn clone(
        &self,
        parent: i32,
        tid: i32,
        flags: i32,
        mut script: Script,
        scripts: &mut Scripts,
    ) -> Result<()> {
        self.set_last_pid(tid - 1)?;
        step!(script, SYS_clone, flags | libc::CLONE_PTRACE);
        let running = scripts.start(parent, script)?;
        if scripts.finish(running)? != i64::from(tid) {
            refuse!("cannot have the id {tid}, which is taken");
        }
        wait_for_stop(tid).map(drop)
    }

    fn set_last_pid(&self, pid: i32) -> Result<()> {
        self.last_pid_file.write_all_at(pid.to_string().as_bytes(), 0).context("choose a process id")
    }
}

/// Has the next fork inherit only the copies that a process and its descendants need, which makes it quicker.
fn pass_on_copies(script: &mut Script, image: &Image, index: usize, layout: &Layout) {
    let parent = image.processes.iter().position(|it| it.pid == image.processes[index].family.parent);
    let needed = needed_copies(image, index);
    let held =
        parent.map_or_else(|| (0..image.processes.len()).collect(), |parent| needed_copies(image, parent));
    for other in held {
        let (copies, is_needed) = (&layout.copies[other], needed.contains(&other));
        let advice = if is_needed { libc::MADV_DOFORK } else { libc::MADV_DONTFORK };
        step!(script, SYS_madvise, copies.start, copies.end - copies.start, advice);
    }
}

/// The indexes of the processes whose copies a process has once it is forked.
pub(super) fn needed_copies(image: &Image, index: usize) -> Vec<usize> {
    let (all, process) = (&image.processes, &image.processes[index]);
    let mut needed = vec![index];
    for (other, candidate) in all.iter().enumerate().skip(index + 1) {
        if needed.iter().any(|&relative| all[relative].pid == candidate.family.parent) {
            needed.push(other);
        }
    }
    if process.mappings.iter().any(|mapping| matches!(mapping.backing, Backing::Parent { .. })) {
        needed.extend(all.iter().position(|other| other.pid == process.family.parent));
    }
    needed
}

/// A stopped fork of this process with only the layout mapped, and only the opened files open. The clocks of its
/// children go on from the time of the save.
fn blank_process(image: &Image, layout: &Layout, opened: &Opened, scripts: &mut Scripts) -> Result<i32> {
    let kernel = kernel_mappings()?;
    let Some((vdso, _)) = kernel.iter().find(|(_, is_code)| *is_code) else {
        refuse!("this kernel has no vDSO")
    };
    let instruction = syscall_instruction(&File::open("/proc/self/mem").context("read the vDSO")?, vdso)?;
    let wait = || loop {
        rustix::event::pause();
    };
    let pid = sys::run_in_child(wait).context("start a process")?;
    sys::seize(pid).context("trace a process")?;
    wait_for_stop(pid)?;
    // A trap that is blocked would reset its handler.
    let signals = !(1 << (libc::SIGTRAP - 1));
    sys::kill_on_exit(pid).and_then(|()| sys::set_signal_mask(pid, signals)).context("block signals")?;
    scripts.map_in(pid, instruction)?;
    let rseq = sys::rseq(pid).context("trace a process")?;
    scripts.run(pid, |script| {
        // The kernel would go on writing to it once it is unmapped.
        if rseq.address != 0 {
            step!(script, SYS_rseq, rseq.address, rseq.size, UNREGISTER_RSEQ, rseq.signature);
        }
        let default_action = script.words(&[0; 4]);
        for signal in (1..=64).filter(|signal| ![libc::SIGKILL, libc::SIGSTOP].contains(signal)) {
            step!(script, SYS_rt_sigaction, signal, default_action, 0, 8);
        }
        let mut parked = layout.parking();
        for (addresses, _) in &kernel {
            memory::move_mapping(script, addresses.start, addresses.end - addresses.start, parked);
            parked += addresses.end - addresses.start;
        }
        step!(script, SYS_munmap, 0, layout.addresses.start);
        step!(script, SYS_munmap, layout.addresses.end, USER_END - layout.addresses.end);
        step!(script, SYS_close_range, 0, opened.first_free - 1, 0);
        step!(script, SYS_unshare, NEW_TIME_NAMESPACE);
    })?;
    for memory in &image.shared_memory {
        if let Some(segment) = memory.segment {
            proc::write("sys/kernel/shm_next_id", segment.id)?;
            scripts.run(pid, |script| memory::create_segment(script, memory, segment, layout, opened))?;
        }
    }
    set_clocks(pid, image)?;
    Ok(pid)
}

fn set_clocks(pid: i32, image: &Image) -> Result<()> {
    const SECOND: i128 = 1_000_000_000;
    // They are not zero if this process is in a time namespace itself.
    let own_offsets = proc::text("self/timens_offsets")?;
    for ((name, then), now) in ["monotonic", "boottime"].into_iter().zip(image.clocks).zip(clocks()) {
        let mut own = proc::line(&own_offsets, name)?.split_whitespace();
        let own = proc::number::<i128>(own.next(), 10)? * SECOND + proc::number::<i128>(own.next(), 10)?;
        let offset = own + then.as_nanos().cast_signed() - now.as_nanos().cast_signed();
        let setting = format_args!("{name} {} {}", offset.div_euclid(SECOND), offset.rem_euclid(SECOND));
        proc::write(format_args!("{pid}/timens_offsets"), setting)?;
    }
    Ok(())
}
