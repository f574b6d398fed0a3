//! Forking and executing by hand.
//!
//! `std::process::Command` cannot create a PID namespace, say which step failed, or close every
//! descriptor before the program's path is looked up. As with `posix_spawn`, a child shares our
//! memory until it runs its program: a copy would cost more than all the rest.

use std::convert::Infallible;
use std::ffi::{CString, OsStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use rustix::io::Errno;
use rustix::pipe::PipeFlags;
use rustix::process::{Pid, Signal, WaitOptions};

const STACK_BYTES: usize = 96 << 10;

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

/// What a child does. It gets the one descriptor that it must keep open.
type Body<'a> = &'a dyn Fn(RawFd) -> Result<Infallible, Failure>;

/// A process that has yet to run its program. Dropping it before that kills it.
pub(super) struct Child<'a> {
    pub(super) pid: Pid,
    /// Carries a failure report, or closes with no data when the child executes its program.
    report: File,
    has_started: bool,
    _memory: Box<MaybeUninit<Memory<'a>>>,
}

/// The only memory that the child does not share. The stack grows down from `start`.
#[repr(C, align(16))]
struct Memory<'a> {
    stack: [u8; STACK_BYTES],
    start: (Body<'a>, RawFd),
}

impl Child<'_> {
    /// Waits until the child runs its program. Otherwise returns the step that failed, and why.
    pub(super) fn started(mut self) -> Result<Pid, (String, io::Error)> {
        let mut report = Vec::new();
        self.report
            .read_to_end(&mut report)
            .map_err(|error| ("hear from a new process".to_owned(), error))?;
        let Some((errno, action)) = report.split_first_chunk() else {
            self.has_started = true;
            return Ok(self.pid);
        };
        Err((
            String::from_utf8_lossy(action).into_owned(),
            io::Error::from_raw_os_error(i32::from_ne_bytes(*errno)),
        ))
    }
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        if !self.has_started && rustix::process::kill_process(self.pid, Signal::KILL).is_ok() {
            // Its stack must outlast it. Any other failure means that it is gone already.
            rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), WaitOptions::empty())).ok();
        }
    }
}

/// Runs `body` in a new process, which is cloned with `flags` and has every signal blocked.
///
/// # Safety
///
/// The child shares our memory and this thread's `errno`. So `body` must not allocate, lock or panic,
/// and may call libc only while this thread waits for it. The result must not be leaked.
pub(super) unsafe fn fork<'a>(flags: c_int, body: Body<'a>) -> io::Result<Child<'a>> {
    let (report, reporter) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let mut memory = Box::<Memory<'a>>::new_uninit();
    // SAFETY: `start` lies in `memory`, above the stack, and `Child` keeps both for as long as they are used.
    let pid = with_signals_blocked(|| unsafe {
        let start = &raw mut (*memory.as_mut_ptr()).start;
        start.write((body, reporter.as_raw_fd()));
        match libc::clone(run_child, start.cast(), flags | libc::CLONE_VM | libc::SIGCHLD, start.cast()) {
            pid @ 1.. => Ok(Pid::from_raw_unchecked(pid)),
            _ => Err(io::Error::last_os_error()),
        }
    })?;
    Ok(Child { pid, report: report.into(), has_started: false, _memory: memory })
}

/// Returning ends the process at once, with none of the parent's destructors.
extern "C" fn run_child(start: *mut c_void) -> c_int {
    // SAFETY: `fork` wrote this pair.
    let (body, reporter) = unsafe { start.cast::<(Body<'_>, RawFd)>().read() };
    let Err(Failure(action, errno)) = body(reporter);
    let errno = errno.raw_os_error().to_ne_bytes();
    // SAFETY: the child has its own copy of the descriptor, which `body` keeps open.
    let reporter = unsafe { BorrowedFd::borrow_raw(reporter) };
    rustix::io::writev(reporter, &[io::IoSlice::new(&errno), io::IoSlice::new(action.as_bytes())]).ok();
    127
}

/// One of our handlers must not run in a child, where it would tell us of a signal that we never got.
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read, and these calls cannot fail with such arguments.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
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

    /// Where the program is looked for.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().map(|path| OsStr::from_bytes(path.as_bytes()).as_ref())
    }

    /// The second argument of its `execve`.
    pub(crate) fn argv_address(&self) -> u64 {
        self.argv.pointers.as_ptr().addr() as u64
    }

    /// Returns only on failure. As in a shell, "permission denied" for any path wins over "not found".
    pub(super) fn execute(&self) -> Errno {
        let mut errno = Errno::NOENT;
        for path in &self.paths {
            // SAFETY: the path is a C string, and both lists are C strings that end in a null pointer.
            unsafe { libc::execve(path.as_ptr(), self.argv.pointers.as_ptr(), self.env.pointers.as_ptr()) };
            match last_errno() {
                Errno::NOENT | Errno::NOTDIR => {}
                // `statfs` tests that the path exists, since an observed command cannot call `stat` yet.
                Errno::ACCESS if rustix::fs::statfs(path.as_c_str()).is_err() => {}
                Errno::ACCESS => errno = Errno::ACCESS,
                other => return other,
            }
        }
        errno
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
