//! Finding QEMU, and starting it confined.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandtest_store::{Scratch, Store};
use sandtest_wire::agent::Context;
use tokio::net::UnixListener;

use super::accelerator::{Accelerator, KVM_DEVICE};
use super::jail::Jail;
use super::machine::Machine;
use crate::image::toolchains;
use crate::{Command, Derive, Error, Events, Mount, MountSource, User};

const PROGRAM: &str = "qemu-system-x86_64";
const PATH_VARIABLE: &str = "SANDTEST_QEMU";

// What QEMU's view has beyond the system's files.
pub(super) const KERNEL: &str = "/run/kernel";
pub(super) const INITRAMFS: &str = "/run/initramfs";
pub(super) const AGENT_SOCKET: &str = "/run/agent";

/// The QEMU that this machine has.
#[derive(Debug)]
pub struct Qemu(PathBuf);

/// A QEMU that has been started.
pub(super) struct Running {
    /// The guest's console and QEMU's own error messages.
    pub events: Events,
    /// QEMU connects here with the agent's stream.
    pub listener: UnixListener,
    pub socket_folder: Scratch,
}

impl Qemu {
    /// The program that `SANDTEST_QEMU` names, or else the one on `PATH`.
    pub fn find() -> Result<Self, Error> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Error::Backend("the microvm backend needs an x86-64 host".to_owned()));
        }
        let runnable = |path: &Path| {
            let is_program = |file: fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
            fs::canonicalize(path).ok().filter(|real| real.metadata().is_ok_and(is_program)).map(Self)
        };
        if let Some(path) = std::env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) {
            let problem = || format!("{PATH_VARIABLE} names {}, which is not a program", path.display());
            return runnable(path.as_ref()).ok_or_else(|| Error::Backend(problem()));
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
        folders.find_map(|folder| runnable(&folder.join(PROGRAM))).ok_or_else(|| {
            Error::Backend(format!(
                "the microvm backend needs QEMU, and there is no {PROGRAM} on PATH; install your distribution's \
                 qemu-system-x86 package, or set {PATH_VARIABLE}"
            ))
        })
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(super) async fn start(
        &self,
        store: &Store,
        jail: &Jail,
        machine: &Machine,
        kernel: &Path,
        initramfs: &Path,
    ) -> Result<Running, Error> {
        let socket_folder = store.scratch()?;
        // The folder's own path may be too long for a socket's address.
        let listener = File::open(socket_folder.path())
            .and_then(|folder| UnixListener::bind(format!("/proc/self/fd/{}/agent", folder.as_raw_fd())))
            .context("listen for QEMU")?;
        let files =
            [(KERNEL, kernel), (INITRAMFS, initramfs), (AGENT_SOCKET, &socket_folder.path().join("agent"))];
        let mut mounts =
            Vec::from(files.map(|(at, file)| Mount::new(at, MountSource::Host(file.into())).read_only()));
        mounts.extend(toolchains::of_program(&self.0).map(Mount::same_path));
        if machine.accelerator == Accelerator::Kvm {
            mounts.push(Mount::new(KVM_DEVICE, MountSource::Device(KVM_DEVICE.into())).read_only());
        }
        let view = jail.view.derive(&Derive { mounts, ..Derive::default() }).await?;
        let view = view.derive(&Derive { read_only: true, ..Derive::default() }).await?;
        let argv = [self.0.to_string_lossy().into_owned()].into_iter().chain(machine.arguments());
        // As a user other than root, QEMU has no capability even in its own namespace.
        let command =
            Command { apart: true, merge_stderr: true, ..Command::new(argv).cwd("/").user(User::NOBODY) };
        let process = view.spawn(command).await.map_err(|error| Error::Backend(error.to_string()))?;
        Ok(Running { events: process.events, listener, socket_folder })
    }
}
