//! Follows paths as a stopped thread would, and collects those that lie in the observed folders.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::Pid;
use sandtest_wire::agent::Access;

use super::calls::Operand;

/// The kernel's own limits on one path.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
/// All paths together must fit in one message.
const MAX_TOTAL_BYTES: usize = 16 << 20;

/// What a command has read so far.
pub(super) struct Paths {
    folders: Vec<PathBuf>,
    read: HashMap<PathBuf, Access>,
    /// Paths that were found missing. Anything at or beneath them later was created by the command.
    missing: HashSet<PathBuf>,
    total_bytes: usize,
}

impl Paths {
    pub(super) fn new(folders: Vec<PathBuf>) -> Self {
        Self { folders, read: HashMap::new(), missing: HashSet::new(), total_bytes: 0 }
    }

    pub(super) fn into_list(self) -> Vec<(PathBuf, Access)> {
        self.read.into_iter().collect()
    }

    /// Adds the path that `operand` names among the arguments of a call.
    pub(super) fn add_operand(
        &mut self,
        thread: Pid,
        operand: Operand,
        arguments: [u64; 6],
        access: Access,
    ) -> io::Result<()> {
        #[expect(clippy::cast_possible_truncation, reason = "a descriptor is the lower half of its argument")]
        let descriptor = |index: usize| arguments[index] as i32;
        let (folder, path) = match operand {
            Operand::Path(index) => (libc::AT_FDCWD, path_at(thread, arguments[index])?),
            Operand::At(index) => (descriptor(index), path_at(thread, arguments[index + 1])?),
            Operand::Descriptor(index) => (descriptor(index), PathBuf::from(".")),
        };
        // An empty path means the descriptor itself, which was noted when it was opened.
        if path.as_os_str().is_empty() { Ok(()) } else { self.add(thread, folder, &path, access) }
    }

    /// Adds `path`, which starts from the descriptor `folder`, and each folder and link on the way to it.
    pub(super) fn add(&mut self, thread: Pid, folder: i32, path: &Path, access: Access) -> io::Result<()> {
        let process = PathBuf::from(format!("/proc/{}", thread.as_raw_pid()));
        let start = match folder {
            _ if path.is_absolute() => Ok(PathBuf::from("/")),
            libc::AT_FDCWD => fs::read_link(process.join("cwd")),
            _ => fs::read_link(process.join(format!("fd/{folder}"))),
        };
        match start {
            Ok(start) => self.walk(&process, start.join(path), access),
            // The call has a bad descriptor, and is going to fail.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn walk(&mut self, process: &Path, path: PathBuf, access: Access) -> io::Result<()> {
        let names = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<OsString>>();
        let (mut ahead, mut here) = (names(&path), PathBuf::from("/"));
        let (mut links, mut is_created_by_command) = (0, false);
        while let Some(name) = ahead.pop() {
            match name.as_bytes() {
                b"." => continue,
                b"self" | b"thread-self" if here == Path::new("/proc") => here = process.to_owned(),
                b".." => drop(here.pop()),
                _ => here.push(name),
            }
            is_created_by_command = here.ancestors().any(|path| self.missing.contains(path));
            let is_noted = !is_created_by_command && self.note(&here, Access::Kind)?;
            let mut inside = process.join("root").into_os_string();
            inside.push(&here);
            match rustix::fs::readlink(inside, Vec::new()) {
                Ok(target) if links < MAX_LINKS => {
                    links += 1;
                    here.pop();
                    ahead.extend(names(Path::new(OsStr::from_bytes(target.as_bytes()))));
                }
                // It exists, and is no link.
                Err(Errno::INVAL) => {}
                Err(Errno::NOENT) if is_noted => {
                    // To a thread that has just been killed, every path is missing.
                    fs::read_link(process.join("root"))?;
                    self.missing.insert(here);
                    return Ok(());
                }
                // The call itself gets no further either.
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::NAMETOOLONG) => {
                    return Ok(());
                }
                Err(errno) => return Err(errno.into()),
            }
        }
        if access == Access::Tree {
            let within = self.folders.iter().filter(|folder| folder.starts_with(&here));
            self.read.extend(within.map(|folder| (folder.clone(), Access::Tree)));
        }
        if is_created_by_command { Ok(()) } else { self.note(&here, access).map(drop) }
    }

    /// Returns whether `path` is in an observed folder.
    fn note(&mut self, path: &Path, access: Access) -> io::Result<bool> {
        if !self.folders.iter().any(|folder| path.starts_with(folder)) {
            return Ok(false);
        }
        if let Some(known) = self.read.get_mut(path) {
            *known = access.max(*known);
        } else if let (None, Some(parent)) = (path.to_str(), path.parent()) {
            // A message cannot hold a name that is not UTF-8.
            self.note(parent, Access::Tree)?;
        } else {
            self.total_bytes += path.as_os_str().len();
            self.read.insert(path.to_owned(), access);
        }
        if self.total_bytes > MAX_TOTAL_BYTES { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(true) }
    }
}

/// The string at `address` in the thread's memory. It is empty if the call is going to fail on it.
fn path_at(thread: Pid, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; MAX_PATH_BYTES];
    let length = match File::open(format!("/proc/{}/mem", thread.as_raw_pid()))?.read_at(&mut bytes, address)
    {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::IO | Errno::INVAL)) => 0,
        read => read?,
    };
    let path = std::ffi::CStr::from_bytes_until_nul(&bytes[..length]).unwrap_or_default();
    Ok(OsStr::from_bytes(path.to_bytes()).into())
}
