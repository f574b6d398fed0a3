//! Forking and executing by hand.
//!
//! `std::process::Command` cannot create a PID namespace, say which step failed, or close every
//! descriptor before the program's path is looked up.

use std::convert::Infallible;
use std::ffi::{CString, c_char, c_int, c_uint};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr;

use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::process::Pid;

/// The step at which a child gave up, in words that follow "cannot".
pub(super) struct Failure(pub(super) &'static str, pub(super) Errno);

pub(super) trait Step<T> {
    fn step(self, action: &'static str) -> Result<T, Failure>;
}

impl<T> Step<T> for Result<T, Errno> {
    fn step(self, action: &'static str) -> Result<T, Failure> {
        self.map_err(|errno| Failure(action, errno))
    }
}

pub(super) struct Child {
    pub(super) pid: Pid,
    /// Closes without a word when the child executes its program.
    report: File,
}

impl Child {
    /// Waits until the child runs its program. Otherwise returns the step that failed, and why.
    pub(super) fn started(mut self) -> Result<Pid, (String, io::Error)> {
        let mut report = Vec::new();
        self.report
            .read_to_end(&mut report)
            .map_err(|error| ("hear from a new process".to_owned(), error))?;
        let Some((errno, action)) = report.split_first_chunk() else { return Ok(self.pid) };
        Err((
            String::from_utf8_lossy(action).into_owned(),
            io::Error::from_raw_os_error(i32::from_ne_bytes(*errno)),
        ))
    }
}

/// Forks into new `namespaces` and runs `child` there, which gets the descriptor to keep open.
///
/// # Safety
///
/// Other threads may hold locks at the fork, so `child` must not allocate, lock or panic.
pub(super) unsafe fn fork(
    namespaces: c_int,
    child: impl FnOnce(RawFd) -> Result<Infallible, Failure>,
) -> io::Result<Child> {
    let (report, reporter) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    // Not clone3, which container runtimes answer with ENOSYS.
    // SAFETY: with no stack and no shared memory this is a plain fork; the child never leaves this function.
    let pid =
        unsafe { libc::syscall(libc::SYS_clone, libc::c_long::from(namespaces | libc::SIGCHLD), 0, 0, 0, 0) };
    if pid == 0 {
        let Err(Failure(action, errno)) = child(reporter.as_raw_fd());
        let errno = errno.raw_os_error().to_ne_bytes();
        rustix::io::writev(&reporter, &[io::IoSlice::new(&errno), io::IoSlice::new(action.as_bytes())]).ok();
        // SAFETY: it ends the process at once, which skips the destructors that belong to the parent.
        unsafe { libc::_exit(127) }
    }
    let pid = i32::try_from(pid).ok().filter(|&pid| pid > 0).and_then(Pid::from_raw);
    Ok(Child { pid: pid.ok_or_else(io::Error::last_os_error)?, report: report.into() })
}

/// Undoes ignored and blocked signals, which would otherwise be inherited from whoever started us.
pub(super) fn reset_signals() {
    const LAST_SIGNAL: c_int = 64;
    const SET_BYTES: usize = 8;
    let default_action = [0_u64; 4];
    // SAFETY: all zeroes are the kernel's default action and an empty set; neither call writes anything.
    unsafe {
        for signal in 1..=LAST_SIGNAL {
            // Not through libc, which will not touch the signals that it keeps for itself.
            libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0_usize, SET_BYTES);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), ptr::null_mut());
    }
}

/// Makes these the standard streams. None of them may be a standard stream already.
pub(super) fn redirect([stdin, stdout, stderr]: [BorrowedFd<'_>; 3]) -> Result<(), Errno> {
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)
}

/// Closes every descriptor but the standard streams and `keep`.
///
/// # Safety
///
/// No other descriptor may be used or dropped afterwards.
pub(super) unsafe fn close_all_but(keep: RawFd) -> Result<(), Errno> {
    let keep = keep.cast_unsigned();
    for (first, last) in [(3, keep - 1), (keep + 1, c_uint::MAX)] {
        // SAFETY: the caller has given up these descriptors.
        if first <= last && unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } < 0 {
            return Err(last_errno());
        }
    }
    Ok(())
}

/// All that `execve` needs, allocated before the fork.
pub(crate) struct Program {
    /// Tried in order.
    paths: Vec<CString>,
    argv: Strings,
    env: Strings,
}

impl Program {
    /// Fails if any of the strings holds a NUL.
    pub(crate) fn new(
        paths: impl IntoIterator<Item = impl Into<Vec<u8>>>,
        argv: impl IntoIterator<Item = impl Into<Vec<u8>>>,
        env: impl IntoIterator<Item = impl Into<Vec<u8>>>,
    ) -> io::Result<Self> {
        Ok(Self {
            paths: c_strings(paths)?,
            argv: Strings::new(c_strings(argv)?),
            env: Strings::new(c_strings(env)?),
        })
    }

    /// Returns only on failure. As in a shell, a file that may not be run is a better answer than none.
    pub(super) fn execute(&self) -> Errno {
        let mut answer = Errno::NOENT;
        for path in &self.paths {
            // SAFETY: the path is a C string, and both lists are C strings that end in a null pointer.
            unsafe { libc::execve(path.as_ptr(), self.argv.pointers.as_ptr(), self.env.pointers.as_ptr()) };
            match last_errno() {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS if rustix::fs::stat(path.as_c_str()).is_err() => {}
                Errno::ACCESS => answer = Errno::ACCESS,
                other => return other,
            }
        }
        answer
    }
}

struct Strings {
    pointers: Vec<*const c_char>,
    _pointed_to: Vec<CString>,
}

impl Strings {
    fn new(strings: Vec<CString>) -> Self {
        let pointers = strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Self { pointers, _pointed_to: strings }
    }
}

fn c_strings(strings: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> io::Result<Vec<CString>> {
    let strings: Result<_, _> = strings.into_iter().map(CString::new).collect();
    strings.map_err(|_| {
        io::Error::new(io::ErrorKind::InvalidInput, "an argument or variable holds a NUL character")
    })
}

pub(super) fn last_errno() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
