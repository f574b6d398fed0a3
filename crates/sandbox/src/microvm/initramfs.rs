//! The guest's first files: sandtest itself, its libraries if it has any, and the kernel's modules.

use std::io;
use std::path::{Path, PathBuf};

use sandtest_store::kernel::Kernel;
use sandtest_store::{Entry, Key, Staging, Store, blocking};
use sandtest_wire::agent::Context;

use super::cpio::Cpio;
use super::guest;
use crate::Error;
use crate::elf::Program;

/// The archive's file name in its store entry.
pub(super) const FILE: &str = "initramfs";

pub(super) async fn get(store: &Store, kernel: &Kernel, binary: &Path) -> Result<Entry, Error> {
    // The loader runs as another process, in which `/proc/self` would be the loader itself.
    let own = format!("/proc/{}/exe", std::process::id());
    let binary = if binary.starts_with("/proc/self") { own.into() } else { binary.to_owned() };
    let reading = format!("read {}", binary.display());
    let program = blocking(move || Program::read(binary)).await.context(reading)?;
    let key = Key::builder("initramfs 1").add_key(kernel.id()).add(program.hash.as_bytes()).finish();
    let build = async |staging: &Staging| {
        let (archive, modules) = (staging.path().join(FILE), kernel.modules()?);
        Ok::<_, Error>(
            blocking(move || write(&archive, &program, &modules)).await.context("build the initramfs")?,
        )
    };
    store.entry("initramfs", key, build).await
}

fn write(path: &Path, program: &Program, modules: &[PathBuf]) -> io::Result<()> {
    let mut archive = Cpio::create(path)?;
    archive.file(Path::new(guest::INIT), &program.path, program.length)?;
    for library in program.libraries()? {
        archive.file(&library, &library, u64::MAX)?;
    }
    archive.folder(Path::new(guest::MODULES))?;
    for module in modules {
        archive.file(
            &Path::new(guest::MODULES).join(module.file_name().unwrap_or_default()),
            module,
            u64::MAX,
        )?;
    }
    archive.finish()
}
