//! The kernel that a microVM boots: Debian's, or the one that `SANDTEST_KERNEL` names.

mod debian;
mod modules;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures_util::future::BoxFuture;

pub use self::debian::{DEBIAN, Package};
use crate::error::During;
use crate::network::setting;
use crate::{Entry, Key, Staging, Store, blocking};

const KIND: &str = "kernel";
const PATH_VARIABLE: &str = "SANDTEST_KERNEL";
const IMAGE: &str = "vmlinuz";
const MODULES: &str = "modules";

/// Why there is no kernel to boot.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No source had the package, or not with the right checksum.
    #[error(
        "cannot fetch the guest kernel:\n{0}\ncheck the network, HTTPS_PROXY and SSL_CERT_FILE, or set \
         SANDTEST_DEBIAN_MIRROR or SANDTEST_KERNEL"
    )]
    Fetch(String),
    /// The file is not a kernel, or its modules cannot be read.
    #[error("cannot use {path} as the guest kernel: {cause}")]
    Unusable {
        /// The kernel's image or package.
        path: PathBuf,
        /// What is wrong with it.
        cause: io::Error,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] crate::Error),
}

/// A kernel, with the modules that a sandbox needs. It stays in the store while this is held.
#[derive(Debug)]
pub struct Kernel {
    entry: Entry,
    release: String,
}

impl Kernel {
    /// The configured kernel, or else Debian's, which is fetched the first time.
    pub fn get(store: &Store) -> BoxFuture<'_, Result<Self, Error>> {
        Box::pin(async move {
            match setting(PATH_VARIABLE) {
                Some(image) => Self::copy(store, image.into()).await,
                None => Self::fetch(store, &DEBIAN, &DEBIAN.sources()).await,
            }
        })
    }

    async fn fetch(store: &Store, package: &Package, sources: &[String]) -> Result<Self, Error> {
        let build = async |staging: &Staging| {
            let file = staging.work_dir().join("kernel.deb");
            package.download(sources, &file, &store.progress).await?;
            let _unpacking = store.progress.spinner("Unpacking the guest kernel");
            let (unpacked, into) = (staging.work_dir().join("unpacked"), staging.path().to_owned());
            let gathered = blocking(move || gather(&debian::unpack(&file, &unpacked)?, &into)).await;
            let release = gathered.map_err(|cause| Error::Unusable { path: package.name.into(), cause })?;
            Ok::<_, Error>(staging.write_note(&release)?)
        };
        Self::of(store.entry(KIND, key().add(package.sha256).finish(), build).await?)
    }

    async fn copy(store: &Store, named: PathBuf) -> Result<Self, Error> {
        let unusable = |cause| Error::Unusable { path: named.clone(), cause };
        let image = fs::canonicalize(&named).map_err(unusable)?;
        let file = image.metadata().map_err(unusable)?;
        let version = format!("{} {} {}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let key = key().add_path(&image).add(version).finish();
        let build = async |staging: &Staging| {
            let into = staging.path().to_owned();
            let release = blocking(move || gather(&image, &into)).await.map_err(unusable)?;
            Ok::<_, Error>(staging.write_note(&release)?)
        };
        Self::of(store.entry(KIND, key, build).await?)
    }

    fn of(entry: Entry) -> Result<Self, Error> {
        Ok(Self { release: entry.note()?, entry })
    }

    /// What `uname -r` says in the guest.
    pub fn release(&self) -> &str {
        &self.release
    }

    /// Tells it from every other kernel.
    pub fn id(&self) -> Key {
        self.entry.id()
    }

    /// The file to boot.
    pub fn image(&self) -> PathBuf {
        self.entry.path().join(IMAGE)
    }

    /// The modules' files, whose names sort in the order to load them in.
    pub fn modules(&self) -> Result<Vec<PathBuf>, crate::Error> {
        let folder = self.entry.path().join(MODULES);
        let list = || fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
        let mut modules = list().during("list", &folder)?;
        modules.sort();
        Ok(modules)
    }
}

fn key() -> crate::KeyBuilder {
    let mut key = Key::builder("guest kernel 1");
    key.add_all(modules::NEEDED);
    key
}

/// Copies a kernel and its modules into a folder, and returns its release.
fn gather(image: &Path, into: &Path) -> io::Result<String> {
    let release = release(image)?;
    io::copy(&mut File::open(image)?, &mut File::create(into.join(IMAGE))?)?;
    // The modules are in `lib/modules` beside the image's `boot` folder, or in `kernel` beside the image.
    // There may be none.
    let folder = image.parent().unwrap_or(image);
    let installed =
        ["../lib/modules", "../usr/lib/modules"].map(|modules| folder.join(modules).join(&release));
    let found = installed.into_iter().chain([folder.join("kernel")]).find(|modules| modules.is_dir());
    fs::create_dir(into.join(MODULES))?;
    if let Some(found) = found {
        modules::copy_needed(&found, &into.join(MODULES))?;
    }
    Ok(release)
}

/// Reads the release from the header that x86's boot protocol gives a bzImage.
fn release(image: &Path) -> io::Result<String> {
    const HEADER: usize = 0x200;
    let mut start = Vec::new();
    File::open(image)?.take(1 << 17).read_to_end(&mut start)?;
    let read = || {
        let header = start.get(HEADER..).filter(|header| header.get(2..6) == Some(b"HdrS"))?;
        let text = header.get(usize::from(u16::from_le_bytes(*header.get(14..)?.first_chunk()?))..)?;
        let release = text.split(|byte| !byte.is_ascii_graphic()).next().filter(|word| !word.is_empty())?;
        String::from_utf8(release.to_vec()).ok()
    };
    read().ok_or_else(|| io::Error::other("it is not a bzImage, as /boot/vmlinuz-* are on x86-64"))
}
