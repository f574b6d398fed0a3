//! From an [`Image`] to running processes.
//!
//! The caller opens every file. Then it forks a blank process, which unmaps all but the snapshot's
//! [layout](layout), and forks the tree of processes from that. Each of them builds itself by running
//! [scripts](script) of system calls. None runs any saved code until every step has succeeded.

mod descriptors;
mod layout;
mod memory;
mod open_files;
mod process;
mod script;
mod sockets;
mod tree;
mod verify;

use std::fs::File;
use std::path::Path;

use tracing::debug_span;

use self::layout::Layout;
use self::open_files::Opened;
use self::script::{Script, Scripts};
use self::tree::Forker;
use crate::image::{Image, Process};
use crate::{Frozen, Result, Sandbox, files};

/// An image with its contents, from which any fork of this process can restore.
pub struct Snapshot {
    image: Image,
    data: File,
    layout: Layout,
}

impl Snapshot {
    /// Moves the anonymous memory from `data` into this process.
    pub fn load(image: Image, data: File) -> Result<Self> {
        let layout = Layout::load(&image, &data)?;
        Ok(Self { image, data, layout })
    }

    /// Writes the saved files into `folder`. The views that show them must be built afterwards.
    pub fn restore_files(&self, folder: &Path) -> Result<()> {
        debug_span!("restore files").in_scope(|| files::restore(folder, &self.image.files, &self.data))
    }

    /// Restores the processes, in a sandbox where none of their ids is in use and nothing else starts a
    /// process or a thread meanwhile. After a failure, what is left of them ends with the caller.
    pub fn restore(&self, sandbox: &Sandbox) -> Result<Frozen> {
        let Self { image, data, layout } = self;
        let opened = debug_span!("open files").in_scope(|| Opened::new(image, data, sandbox))?;
        let mut scripts = Scripts::new(layout, opened.first_free)?;
        let forker = Forker::new(image.last_pid)?;
        debug_span!("fork processes").in_scope(|| forker.fork_tree(image, layout, &opened, &mut scripts))?;

        let building = debug_span!("build processes").entered();
        self.run_in_each(&mut scripts, |script, index, process| {
            memory::restore(script, image, index, layout, &opened);
            process::restore(script, process, &opened);
            descriptors::restore(script, image, process, &opened);
            process::confine(script, process, &sandbox.confinements[process.confinement]);
        })?;
        drop(building);

        let _finishing = debug_span!("start threads").entered();
        for process in &image.processes {
            let started = forker.start_threads(process, &mut scripts);
            started.map_err(|error| error.about(&process.name, process.pid))?;
        }
        self.run_in_each(&mut scripts, |script, _, process| process::restore_last(script, process))?;
        // Our copies would keep the processes' pipes and sockets open.
        opened.finish(image, sandbox)?;
        let mut frozen = Frozen::default();
        for process in &image.processes {
            let threads = process::finish(process, layout, &mut scripts);
            frozen
                .processes
                .insert(process.pid, threads.map_err(|error| error.about(&process.name, process.pid))?);
        }
        forker.finish()?;
        Ok(frozen)
    }

    /// Reads the restored processes as a save would, and fails unless they are as the image says.
    pub fn verify(&self, frozen: &Frozen, sandbox: &Sandbox) -> Result<()> {
        verify::compare(&self.image, &crate::save::describe(frozen, sandbox, None)?)?;
        Forker::new(self.image.last_pid)?.finish()
    }

    /// Has all the processes run a script of their own at the same time.
    fn run_in_each(&self, scripts: &mut Scripts, write: impl Fn(&mut Script, usize, &Process)) -> Result<()> {
        let mut running = Vec::new();
        for (index, process) in self.image.processes.iter().enumerate() {
            let mut script = scripts.new_script();
            write(&mut script, index, process);
            running.push((process, scripts.start(process.pid, script)?));
        }
        for (process, script) in running {
            scripts.finish(script).map_err(|error| error.about(&process.name, process.pid))?;
        }
        Ok(())
    }
}
