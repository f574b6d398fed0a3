//! Opening the image's files, which all the processes then inherit.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::event::{EventfdFlags, epoll};
use rustix::fs::inotify::{self, WatchFlags};
use rustix::fs::{MemfdFlags, Mode, OFlags, SeekFrom};
use rustix::process::{Resource, Rlimit};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::sockets;
use crate::error::{Context, refuse};
use crate::image::{FileKind, Image, InotifyWatch, NamedFile, OpenFile, Pipe, SharedMemory};
use crate::save::version;
use crate::{Confinement, Result, Sandbox, data, proc, sys};

/// Each descriptor in here has a number that no process of the image uses.
pub(super) struct Opened {
    pub first_free: i32,
    pub data: OwnedFd,
    /// For each confinement, what a process joins, in order.
    pub namespaces: Vec<[OwnedFd; 2]>,
    pub shared_memory: Vec<OwnedFd>,
    /// A file that a process opens itself has none.
    files: Vec<Option<OwnedFd>>,
}

impl Opened {
    pub fn new(image: &Image, data: &File, sandbox: &Sandbox) -> Result<Self> {
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
            .context("raise a limit")?;
        let numbers = image.processes.iter().flat_map(|process| &process.descriptors).map(|it| it.number);
        let first_free = numbers.max().unwrap_or(0) + 1;
        let lift =
            |file: &dyn AsFd| rustix::io::fcntl_dupfd_cloexec(file, first_free).context("copy a descriptor");

        let shared_memory =
            image.shared_memory.iter().map(|it| lift(&shared(it, data).context("restore shared memory")?));
        let shared_memory = shared_memory.collect::<Result<Vec<_>>>()?;
        let pipes = image.pipes.iter().map(|it| pipe(it, sandbox).context("restore a pipe"));
        let sources =
            Sources { sandbox, shared_memory: &shared_memory, pipes: pipes.collect::<Result<_>>()? };
        let mut files = sockets::restore(image).context("restore a socket")?;
        // Writers come first: overlayfs copies a file up for them, and an earlier mapping would keep the old copy.
        for for_writing in [true, false] {
            for (file, slot) in image.open_files.iter().zip(&mut files) {
                if flags_of(file).intersects(OFlags::WRONLY | OFlags::RDWR) == for_writing
                    && let Some(opened) =
                        slot.take().map_or_else(|| sources.open(file), |socket| Ok(Some(socket)))?
                {
                    configure(&opened, file).context("restore an open file")?;
                    *slot = Some(lift(&opened)?);
                }
            }
        }
        let namespaces =
            sandbox.confinements.iter().map(|it| Ok([lift(&it.mount_namespace)?, lift(&it.user_namespace)?]));
        Ok(Self {
            first_free,
            data: lift(data)?,
            namespaces: namespaces.collect::<Result<_>>()?,
            shared_memory,
            files,
        })
    }

    /// The descriptor of the image's open file with this index.
    pub fn number(&self, index: usize) -> i32 {
        self.files[index].as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    /// Starts the timers and the inotify watches, which are not to notice the restore.
    pub fn finish(self, image: &Image, sandbox: &Sandbox) -> Result<()> {
        for (file, opened) in image.open_files.iter().zip(&self.files) {
            match (&file.kind, opened) {
                (FileKind::Timer { ticks, left, interval, .. }, Some(timer)) => {
                    let [it_value, it_interval] =
                        [*left, *interval].map(|time| time.try_into().unwrap_or_default());
                    let setting = Itimerspec { it_interval, it_value };
                    rustix::time::timerfd_settime(timer, TimerfdTimerFlags::empty(), &setting)
                        .context("start a timer")?;
                    if *ticks > 0 {
                        sys::set_ticks(timer, *ticks).context("start a timer")?;
                    }
                }
                (FileKind::Inotify { confinement, watches }, Some(instance)) => {
                    watches
                        .iter()
                        .try_for_each(|it| watch(instance, it, &sandbox.confinements[*confinement]))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// What the files are opened from.
struct Sources<'a> {
    sandbox: &'a Sandbox,
    shared_memory: &'a [OwnedFd],
    /// Their ends are closed with this, so that only those which a process held stay open.
    pipes: Vec<Vec<OwnedFd>>,
}

impl Sources<'_> {
    fn open(&self, file: &OpenFile) -> Result<Option<OwnedFd>> {
        let flags = flags_of(file);
        let reopen = |source: &OwnedFd| {
            rustix::fs::open(proc::path_of(source), flags & OFlags::RWMODE | OFlags::CLOEXEC, Mode::empty())
        };
        let opened = match &file.kind {
            FileKind::Named(named) => return self.open_named(named, flags).map(Some),
            FileKind::Unnamed(memory) => reopen(&self.shared_memory[*memory]),
            FileKind::Pipe(pipe) => reopen(&self.pipes[*pipe][0]),
            FileKind::Epoll(_) => epoll::create(epoll::CreateFlags::CLOEXEC),
            FileKind::Inotify { .. } => inotify::init(inotify::CreateFlags::CLOEXEC),
            FileKind::Event { count, is_semaphore } => event(*count, *is_semaphore),
            FileKind::Timer { clock, .. } => {
                let clock = match *clock {
                    libc::CLOCK_REALTIME => TimerfdClockId::Realtime,
                    libc::CLOCK_MONOTONIC => TimerfdClockId::Monotonic,
                    _ => TimerfdClockId::Boottime,
                };
                rustix::time::timerfd_create(clock, TimerfdFlags::CLOEXEC)
            }
            FileKind::Socket(_)
            | FileKind::Signals { .. }
            | FileKind::Process { .. }
            | FileKind::ProcFile(_) => {
                return Ok(None);
            }
        };
        opened.map(Some).context("restore an open file")
    }

    fn open_named(&self, file: &NamedFile, flags: OFlags) -> Result<OwnedFd> {
        let path = Path::new(&file.path);
        let opened = self.sandbox.confinements[file.confinement].open(path, flags - OFlags::ASYNC)?;
        if let Some(saved) = file.version
            && version(&rustix::fs::fstat(&opened).context("read an open file")?) != saved
        {
            refuse!("{} has changed since the snapshot", path.display());
        }
        Ok(opened)
    }
}

fn flags_of(file: &OpenFile) -> OFlags {
    OFlags::from_bits_retain(file.flags)
}

/// The process that holds the file sets `O_ASYNC`, since the signal says which descriptor it is about.
fn configure(opened: &OwnedFd, file: &OpenFile) -> io::Result<()> {
    if !matches!(file.kind, FileKind::Named(_)) {
        rustix::fs::fcntl_setfl(opened, flags_of(file) - OFlags::ASYNC)?;
    }
    if file.position != 0 {
        rustix::fs::seek(opened, SeekFrom::Start(file.position))?;
    }
    Ok(())
}

/// A System V segment gets an empty file, so that the indexes stay the image's.
fn shared(memory: &SharedMemory, data: &File) -> io::Result<File> {
    let file = File::from(rustix::fs::memfd_create("restored", MemfdFlags::CLOEXEC)?);
    if memory.segment.is_none() {
        data::fill(&file, memory.size, &memory.contents, data)?;
    }
    if let Some(metadata) = memory.metadata {
        rustix::fs::fchmod(&file, Mode::from_raw_mode(metadata.mode))?;
        rustix::fs::futimens(&file, &metadata.times())?;
    }
    Ok(file)
}

/// Returns the ends that are not the agent's.
fn pipe(pipe: &Pipe, sandbox: &Sandbox) -> io::Result<Vec<OwnedFd>> {
    match pipe {
        Pipe::Output(index) => Ok(vec![sandbox.outputs[*index].try_clone()?]),
        Pipe::Private { capacity, contents } => {
            let (reader, mut writer) = io::pipe()?;
            rustix::pipe::fcntl_setpipe_size(&writer, *capacity)?;
            writer.write_all(contents)?;
            Ok(vec![reader.into(), writer.into()])
        }
    }
}

fn event(count: u64, is_semaphore: bool) -> rustix::io::Result<OwnedFd> {
    let kind = if is_semaphore { EventfdFlags::SEMAPHORE } else { EventfdFlags::empty() };
    let event = rustix::event::eventfd(0, kind | EventfdFlags::CLOEXEC)?;
    rustix::io::write(&event, &count.to_ne_bytes())?;
    Ok(event)
}

fn watch(instance: &OwnedFd, watch: &InotifyWatch, confinement: &Confinement) -> Result<()> {
    let path = Path::new(&watch.path);
    let file = confinement.open(path, OFlags::PATH | OFlags::NOFOLLOW)?;
    sys::set_next_watch(instance, watch.number).context("number an inotify watch")?;
    let added = inotify::add_watch(instance, proc::path_of(&file), WatchFlags::from_bits_retain(watch.mask));
    added.map(drop).context(format_args!("watch {}", path.display()))
}
