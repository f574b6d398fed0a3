//! The guest's first process. It makes the kernel ready, and starts the agent as a host would.

use std::convert::Infallible;
use std::fmt;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::mount::MountFlags;
use rustix::process::{PidfdFlags, Resource, Rlimit, WaitOptions};
use rustix::system::RebootCommand;
use sandtest_wire::agent::Context;

use crate::namespace::Cgroups;
use crate::{Fault, Limits};

/// Where the sandtest binary is in a guest, and so the `argv[0]` that tells it to be this process.
pub const INIT: &str = "/sandtest-init";
pub(super) const MODULES: &str = "/modules";
/// The name of the file server's device.
pub(super) const TAG: &str = "host";
pub(super) const HOST_FILES: &str = "/host";
/// The whole machine's count of processes that were killed for want of memory.
pub(super) const OOM_EVENTS: &str = "/proc/vmstat";

const PORT_TIMEOUT: Duration = Duration::from_secs(60);
const CLOCK_CHECK: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };
const CLOCK_TOLERANCE: Duration = Duration::from_millis(20);

/// What the host tells this process. The kernel turns it from arguments into variables.
#[derive(Debug)]
pub(super) struct Settings {
    pub limits: Limits,
    /// The caller's limit, which commands inherit with the namespace backend too.
    pub open_files: Rlimit,
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn put(f: &mut fmt::Formatter<'_>, name: &str, value: Option<impl fmt::Display>) -> fmt::Result {
            match value {
                Some(value) => write!(f, " {name}={value}"),
                None => Ok(()),
            }
        }
        put(f, "MEMORY", self.limits.memory)?;
        put(f, "CPUS", self.limits.cpus)?;
        put(f, "PROCESSES", self.limits.processes)?;
        put(f, "FILES", self.open_files.current)?;
        put(f, "MOST_FILES", self.open_files.maximum)
    }
}

impl Settings {
    fn from_environment() -> Self {
        fn get<T: FromStr>(name: &str) -> Option<T> {
            std::env::var(name).ok()?.parse().ok()
        }
        Self {
            limits: Limits { memory: get("MEMORY"), cpus: get("CPUS"), processes: get("PROCESSES") },
            open_files: Rlimit { current: get("FILES"), maximum: get("MOST_FILES") },
        }
    }
}

/// Runs the guest until its agent ends, then says why on the console and stops the machine.
pub fn init() -> Result<(), Fault> {
    // Outside a guest, this would remount and reboot the caller's own machine.
    if !rustix::process::getpid().is_init() || !Path::new(MODULES).is_dir() {
        return Err(Fault::new("start a guest", "this is not the first process of a microVM"));
    }
    let Err(fault) = run(&Settings::from_environment());
    eprintln!("sandtest: {fault}");
    rustix::termios::tcdrain(std::io::stderr()).context("write to the console")?;
    rustix::system::reboot(RebootCommand::Restart).context("stop the machine")
}

fn run(settings: &Settings) -> Result<Infallible, Fault> {
    leave_first_root().context("leave the initramfs")?;
    for (kind, at) in
        [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys"), ("cgroup2", "/sys/fs/cgroup")]
    {
        mount(kind, at, kind)?;
    }
    fs::create_dir_all("/dev/pts").context("create /dev/pts")?;
    load_modules()?;
    mount(TAG, HOST_FILES, "virtiofs")?;
    follow_hosts_clock()?;
    allow_open_files(settings.open_files).context("set the limit on open files")?;

    let cgroups = Cgroups::create(&settings.limits);
    if let Some(limit) = cgroups.limits().iter().find(|limit| limit.not_in_force.is_some()) {
        return Err(Fault::new("limit the sandbox", limit));
    }
    let (port, console) =
        (open_port()?, std::io::stderr().as_fd().try_clone_to_owned().context("use the console")?);
    let agent = sandtest_agent::launch(Path::new(INIT), None, port.as_fd(), console.as_fd(), |pid| {
        cgroups.add_process(pid)
    })?;
    let ended = rustix::process::pidfd_open(agent, PidfdFlags::empty()).context("watch the agent")?;
    while poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&CLOCK_CHECK)).context("watch the agent")? == 0
    {
        follow_hosts_clock()?;
    }
    let status = rustix::process::waitpid(Some(agent), WaitOptions::empty()).context("wait for the agent")?;
    Err(match status.and_then(|(_, status)| status.terminating_signal()) {
        Some(signal) => Fault::new("go on", format_args!("the agent was killed by signal {signal}")),
        None => Fault::new("go on", "the agent has exited"),
    })
}

/// Moves to a bind mount of `/`. Each view calls `pivot_root`, which fails on the kernel's initial root.
fn leave_first_root() -> std::io::Result<()> {
    fs::create_dir("/copy")?;
    rustix::mount::mount_bind("/", "/copy")?;
    std::env::set_current_dir("/copy")?;
    rustix::mount::mount_move(".", "/")?;
    Ok(rustix::process::chroot(".")?)
}

fn mount(source: &str, at: &str, kind: &str) -> Result<(), Fault> {
    fs::create_dir_all(at).context(format_args!("create {at}"))?;
    rustix::mount::mount(source, at, kind, MountFlags::empty(), None)
        .context(format_args!("mount {kind} at {at}"))
}

fn load_modules() -> Result<(), Fault> {
    let mut modules: Vec<_> =
        fs::read_dir(MODULES).context("list the modules")?.flatten().map(|file| file.path()).collect();
    modules.sort();
    for module in modules {
        File::open(&module)
            .and_then(|file| Ok(rustix::system::finit_module(file, c"", 0)?))
            .and_then(|()| fs::remove_file(&module))
            .context(format_args!("load {}", module.display()))?;
    }
    Ok(())
}

/// Sets the guest's clock to the host's, which dates the shared files. The guest's clock starts on a whole
/// second, and stands still while the host sleeps.
fn follow_hosts_clock() -> Result<(), Fault> {
    let before = SystemTime::now();
    let host = fs::metadata(HOST_FILES).and_then(|top| top.modified()).context("read the host's clock")?;
    if (before - CLOCK_TOLERANCE..SystemTime::now() + CLOCK_TOLERANCE).contains(&host) {
        return Ok(());
    }
    sandtest_agent::set_clock(host.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
        .context("set the clock")
}

fn allow_open_files(limit: Rlimit) -> std::io::Result<()> {
    if let Some(maximum) = limit.maximum.filter(|&maximum| maximum > 1 << 20) {
        fs::write("/proc/sys/fs/nr_open", maximum.to_string())?;
    }
    Ok(rustix::process::setrlimit(Resource::Nofile, limit)?)
}

/// Waits for the only port, which appears a moment after its driver and reads as closed until the host connects.
fn open_port() -> Result<File, Fault> {
    let connected = || {
        let name = fs::read_dir("/sys/class/virtio-ports").ok()?.flatten().next()?.file_name();
        let port = File::options().read(true).write(true).open(Path::new("/dev").join(name)).ok()?;
        let mut state = [PollFd::new(&port, PollFlags::OUT)];
        poll(&mut state, Some(&Timespec::default())).ok()?;
        (state[0].revents() == PollFlags::OUT).then_some(port)
    };
    let deadline = Instant::now() + PORT_TIMEOUT;
    while Instant::now() < deadline {
        if let Some(port) = connected() {
            return Ok(port);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Err(Fault::new("reach the host", "the kernel shows no virtio serial port"))
}
