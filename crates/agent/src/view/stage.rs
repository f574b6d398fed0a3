//! The agent's own mounts, from which every view takes its `/proc`, `/dev`, `/sys` and scratch space.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::mount::{MountAttrFlags, MountFlags, MountPropagationFlags, mount, mount_bind_recursive};
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Context, Fault, ViewId};

use super::mounts::{attach, copy_tree, open_path};
use crate::sys;

/// The stage has to cover some folder of the host. This one always exists, and no view needs it.
const STAGE: &str = "/dev/pts";
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// These affect the whole machine and check only the uid, which is the real root's when root runs sandtest.
const PROC_READ_ONLY: [&str; 8] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "asound"];
const PROC_MASKED: [&str; 6] = ["keys", "timer_list", "kpagecount", "kpageflags", "slabinfo", "vmallocinfo"];

static OWN_MOUNTS: OnceLock<File> = OnceLock::new();

pub(crate) struct Stage {
    scratch: PathBuf,
    /// The names of the view and of the mount that are being built. A restored sandbox finds its files by them.
    prefix: String,
}

/// The folder with one view's throwaway writes. It is removed once no view is left that may show them.
pub(super) struct Scratch {
    folder: PathBuf,
    _of_base: Option<Arc<Scratch>>,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The folder may not exist, and whatever cannot be removed now is removed with the sandbox.
        fs::remove_dir_all(&self.folder).log_ignored();
    }
}

impl Stage {
    /// Without a `scratch` folder on the host, throwaway writes are kept in memory.
    pub(crate) fn prepare(scratch: Option<PathBuf>) -> Result<Self, Fault> {
        let plain = MountFlags::NOSUID | MountFlags::NODEV;
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .context("make the mounts private")?;
        mount("proc", "/proc", "proc", plain | MountFlags::NOEXEC, None).context("mount /proc")?;
        mount("sandtest", STAGE, "tmpfs", plain, c"mode=755").context("mount a tmpfs")?;
        prepare_proc().context("protect /proc")?;
        prepare_dev().context("prepare /dev")?;
        fs::create_dir(Self::sys()).context("prepare /sys")?;
        // A container that masks parts of /sys forbids a new one. Programs do without.
        mount("sysfs", Self::sys(), "sysfs", plain | MountFlags::NOEXEC | MountFlags::RDONLY, None)
            .log_ignored();
        let own_mounts = File::open("/proc/self/ns/mnt").context("open the mount namespace")?;
        OWN_MOUNTS.get_or_init(|| own_mounts);
        Ok(Self { scratch: scratch.unwrap_or_else(|| STAGE.into()), prefix: String::new() })
    }

    /// The stage to build one view on.
    pub(super) fn for_view(&self, id: ViewId, of_base: Option<Arc<Scratch>>) -> (Self, Scratch) {
        let prefix = id.0.to_string();
        let folder = self.scratch.join(&prefix);
        (Self { scratch: folder.clone(), prefix }, Scratch { folder, _of_base: of_base })
    }

    /// The stage to build one of a view's mounts on.
    pub(super) fn for_mount(&self, index: usize) -> Self {
        Self { scratch: self.scratch.clone(), prefix: format!("{}-{index}", self.prefix) }
    }

    /// The folder in memory that holds all the rest, unless [writes go to the host](Self::writes_to_host).
    pub(crate) fn root() -> &'static Path {
        Path::new(STAGE)
    }

    pub(super) fn writes_to_host(&self) -> bool {
        self.scratch != Self::root()
    }

    pub(crate) fn proc() -> PathBuf {
        Path::new(STAGE).join("proc")
    }

    pub(crate) fn dev() -> PathBuf {
        Path::new(STAGE).join("dev")
    }

    pub(crate) fn sys() -> PathBuf {
        Path::new(STAGE).join("sys")
    }

    /// A path in memory that is this mount's alone.
    pub(super) fn memory_path(&self, name: impl Display) -> PathBuf {
        Self::root().join(format!("{}-{name}", self.prefix))
    }

    /// A path for throwaway writes that is this mount's alone.
    pub(super) fn scratch_path(&self, name: &str) -> PathBuf {
        self.scratch.join(format!("{}-{name}", self.prefix))
    }

    /// The folder that views share under this name.
    pub(super) fn shared(name: &str) -> Result<PathBuf, Fault> {
        let folder = Path::new(STAGE).join(format!("shared-{}", name.replace('/', "-")));
        fs::create_dir_all(&folder).context(format_args!("create the shared folder {name}"))?;
        Ok(folder)
    }
}

/// Takes this thread back to the agent's own mounts.
pub(super) fn leave_view() {
    if let Some(mounts) = OWN_MOUNTS.get() {
        // If this fails, the thread's end does the same a little later.
        super::enter(mounts).log_ignored();
    }
}

fn prepare_proc() -> std::io::Result<()> {
    let proc = Stage::proc();
    fs::create_dir(&proc)?;
    mount_bind_recursive("/proc", &proc)?;
    for path in PROC_READ_ONLY.map(|name| proc.join(name)).iter().filter(|path| path.exists()) {
        bind_read_only(path, path)?;
    }
    if fs::metadata("/proc/slabinfo").is_ok_and(|metadata| metadata.uid() == 0) {
        for path in PROC_MASKED.map(|name| proc.join(name)).iter().filter(|path| path.exists()) {
            bind_read_only(Path::new("/dev/null"), path)?;
        }
    }
    Ok(())
}

fn prepare_dev() -> std::io::Result<()> {
    let dev = Stage::dev();
    fs::create_dir_all(dev.join("pts"))?;
    fs::create_dir(dev.join("shm"))?;
    fs::set_permissions(dev.join("shm"), Permissions::from_mode(0o1777))?;
    for name in DEVICES {
        File::create(dev.join(name))?;
        // A device can still be written to; what this refuses is a chmod of the host's node.
        bind_read_only(&Path::new("/dev").join(name), &dev.join(name))?;
    }
    DEVICE_LINKS.iter().try_for_each(|(name, target)| symlink(target, dev.join(name)))?;
    let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
    Ok(mount("devpts", dev.join("pts"), "devpts", flags, c"newinstance,ptmxmode=666,mode=620")?)
}

fn bind_read_only(source: &Path, target: &Path) -> std::io::Result<()> {
    let tree = copy_tree(source)?;
    sys::restrict_mounts(&tree, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    attach(&tree, open_path(target)?)
}
