//! From running processes to an [`Image`].

mod descriptors;
mod inotify;
mod isolation;
mod kernel_objects;
mod mappings;
mod open_files;
mod pages;
mod process;
mod remote;
mod shared_memory;
mod socket_options;
mod sockets;
mod tcp_info;
mod threads;
mod unix_sockets;

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rustix::time::ClockId;
use tracing::debug_span;

use self::isolation::Witnesses;
use self::open_files::OpenFiles;
use self::remote::Remote;
use self::shared_memory::SharedMemories;
use crate::data::DataWriter;
use crate::error::{Context, refuse};
use crate::frozen::StoppedThread;
use crate::image::{Image, PAGE, Process};
use crate::{Frozen, Result, Sandbox, files, proc};

pub(crate) use self::mappings::{kernel_mappings, syscall_instruction};
pub(crate) use self::open_files::version;

/// Saves every process but the agent, and the files in `folder`. Their contents go to `data`.
///
/// The processes stay frozen after a success. After a failure they go on unharmed.
pub fn save(sandbox: &Sandbox, folder: &Path, data: &File) -> Result<(Image, Frozen)> {
    if rustix::param::page_size() as u64 != PAGE {
        refuse!("this kernel's pages are not of 4 KiB");
    }
    let mut frozen = Frozen::default();
    let saved = (|| {
        frozen.freeze()?;
        let mut data = DataWriter::new(data).context("empty the data file")?;
        let mut image = describe(&frozen, sandbox, Some(&mut data))?;
        image.files = debug_span!("save files").in_scope(|| files::save(folder, &mut data))?;
        Ok(image)
    })();
    match saved {
        Ok(image) => Ok((image, frozen)),
        Err(error) => {
            frozen.thaw();
            Err(error)
        }
    }
}

/// The image of frozen processes. Without `data`, it has no contents.
pub(crate) fn describe(
    frozen: &Frozen,
    sandbox: &Sandbox,
    data: Option<&mut DataWriter<'_>>,
) -> Result<Image> {
    let describing = debug_span!("describe processes").entered();
    let (clocks, last_pid) = (clocks(), proc::field(&proc::text("sys/kernel/ns_last_pid")?, "", 10)?);
    let mut saver = Saver {
        sandbox,
        witnesses: Witnesses::start(sandbox)?,
        open_files: OpenFiles::new(sandbox)?,
        shared: SharedMemories::new(kernel_objects::segments()?),
    };
    kernel_objects::refuse_others()?;
    let (mut processes, mut dirty) = (Vec::new(), Vec::new());
    for pid in process::parents_first(frozen)? {
        let name = proc::name(pid);
        let saved = saver.process(pid, &name, &frozen.processes[&pid]);
        let (process, dirty_mappings) = saved.map_err(|error| error.about(&name, pid))?;
        processes.push(process);
        dirty.push(dirty_mappings);
    }
    for process in &processes {
        let checked = process::check_family(process, &processes);
        checked.map_err(|error| error.about(&process.name, process.pid))?;
    }
    let (open_files, pipes) = saver.open_files.finish()?;
    drop(describing);

    // This is most of the work, so it comes after every check.
    if let Some(data) = data {
        let _saving = debug_span!("save memory").entered();
        saver.shared.save_contents(data)?;
        pages::save(&mut processes, &dirty, data)?;
    }
    let shared_memory = saver.shared.finish()?;
    Ok(Image { processes, open_files, pipes, shared_memory, files: Vec::new(), clocks, last_pid })
}

/// `CLOCK_MONOTONIC` and `CLOCK_BOOTTIME`.
pub(crate) fn clocks() -> [Duration; 2] {
    let read = |clock| rustix::time::clock_gettime(clock).try_into().unwrap_or_default();
    [ClockId::Monotonic, ClockId::Boottime].map(read)
}

/// Collects what processes share while each of them is described.
struct Saver<'a> {
    sandbox: &'a Sandbox,
    witnesses: Witnesses,
    open_files: OpenFiles<'a>,
    shared: SharedMemories,
}

impl Saver<'_> {
    /// Also returns, for each mapping, which of its pages have to be saved.
    fn process(
        &mut self,
        pid: i32,
        name: &str,
        stopped: &[StoppedThread],
    ) -> Result<(Process, Vec<pages::Dirty>)> {
        let confinement = isolation::confinement_of(pid, self.sandbox)?;
        let areas = mappings::read(pid)?;
        let Some(vdso) = areas.iter().find(|area| area.path == "[vdso]") else { refuse!("has no vDSO") };
        // The mappings have been read, so the buffer that this adds is not among them.
        let remote = Remote::new(pid, vdso.start..vdso.end)?;
        let descriptors = descriptors::save(&remote, confinement, &mut self.open_files, &mut self.shared)?;
        let mut mapper = mappings::Mapper {
            remote: &remote,
            confinement,
            open_files: &mut self.open_files,
            shared: &mut self.shared,
        };
        let (mappings, dirty) = areas.iter().map(|area| mapper.save(area)).collect::<Result<_>>()?;
        let (attributes, timers) = (process::attributes(&remote)?, process::timers(&remote)?);
        // The threads come last, to notice the signal of a timer that has fired since it was read.
        let mut threads = Vec::new();
        for thread in stopped {
            let filters = self.sandbox.confinements[confinement].filters.len();
            isolation::check_thread(&remote, thread.tid, filters, self.witnesses.pid(confinement))?;
            threads.push(threads::save(&remote, thread)?);
        }
        let process = Process {
            pid,
            name: name.to_owned(),
            family: process::family(pid)?,
            confinement,
            attributes,
            timers,
            threads,
            mappings,
            descriptors,
            program: self.open_files.add_linked(confinement, pid, "exe", libc::O_RDONLY)?,
            working_directory: self.open_files.add_linked(confinement, pid, "cwd", libc::O_PATH)?,
        };
        Ok((process, dirty))
    }
}
