//! Programs from conda-forge.

mod channel;
mod download_bar;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;

use bytesize::ByteSize;
use futures_util::future::BoxFuture;
use rattler::install::Installer;
use rattler::package_cache::PackageCache;
use rattler_conda_types::{MatchSpec, ParseStrictness};
use sandtest_store::network::{PARALLEL_DOWNLOADS, setting, with_causes};
use sandtest_store::{Claim, During, Entry, Key, Progress, Reuse, Staging, Store, children, remove_tree};

use self::channel::Channel;
use self::download_bar::DownloadBar;

const KIND: &str = "packages";
/// Packages run on an image's glibc, not the host's, so we ask for builds that suit any current
/// distribution. `CONDA_OVERRIDE_GLIBC` changes that.
const DEFAULT_GLIBC: &str = "2.28";
/// The limit on the total download for one list of packages, by the sizes in the index.
const MAX_DOWNLOAD: ByteSize = ByteSize::gib(64);
const CHECK_THE_NETWORK: &str =
    "; check the network, HTTPS_PROXY and SSL_CERT_FILE, or set SANDTEST_CONDA_MIRROR";

/// Why packages could not be installed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is not a package spec.
    #[error("`{spec}` is not a package: {reason}; write a name and perhaps a version, like `python=3.13`")]
    InvalidSpec {
        /// What was written.
        spec: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A package or version does not exist, or the packages conflict.
    #[error("conda-forge cannot provide {specs}: {reason}")]
    Unsolvable {
        /// What was asked for.
        specs: String,
        /// What stands in the way.
        reason: String,
    },
    /// A variable has a value that we cannot use.
    #[error("cannot use {name}: {reason}")]
    Setting {
        /// The variable.
        name: &'static str,
        /// What is wrong with its value.
        reason: String,
    },
    /// The channel's index could not be fetched.
    #[error("cannot read conda-forge's index: {}{}", .0, on_full_disk(.0).unwrap_or(CHECK_THE_NETWORK))]
    Index(String),
    /// A package could not be downloaded or unpacked.
    #[error("cannot install {specs}: {reason}{}", on_full_disk(.reason).unwrap_or_default())]
    Install {
        /// What was asked for.
        specs: String,
        /// What went wrong.
        reason: String,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] sandtest_store::Error),
}

impl Error {
    /// Whether the list of packages is at fault.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::InvalidSpec { .. } | Self::Unsolvable { .. })
    }
}

/// Advice if `reason` is a full disk. rattler's errors show that only in their text.
fn on_full_disk(reason: &str) -> Option<&'static str> {
    let full = io::Error::from(rustix::io::Errno::NOSPC);
    reason.contains(&full.to_string()).then(|| sandtest_store::advice(&full))
}

/// A conda prefix that holds `specs` (such as `python=3.13`) and all they need, with programs in `bin`.
///
/// The prefix's path is written into its files, so it works only where it is. Once a set is
/// installed, asking again needs no network and never picks newer versions.
pub fn install<'a>(
    store: &'a Store,
    specs: &[impl AsRef<str>],
    progress: &'a Progress,
) -> BoxFuture<'a, Result<Entry, Error>> {
    Request::new(specs).prefix(store, progress)
}

struct Request {
    specs: Vec<String>,
    glibc: String,
}

impl Request {
    fn new(specs: &[impl AsRef<str>]) -> Self {
        let mut specs: Vec<String> = specs.iter().map(|spec| spec.as_ref().trim().to_owned()).collect();
        specs.sort();
        specs.dedup();
        Self { specs, glibc: setting("CONDA_OVERRIDE_GLIBC").unwrap_or_else(|| DEFAULT_GLIBC.to_owned()) }
    }

    fn prefix<'a>(self, store: &'a Store, progress: &'a Progress) -> BoxFuture<'a, Result<Entry, Error>> {
        Box::pin(async move {
            match store.reporting_to(progress).claim(KIND, self.key(), Reuse::IfPresent).await? {
                Claim::Ready(entry) => Ok(entry),
                Claim::Vacant(staging) => {
                    Box::pin(self.install(store, &staging, progress)).await?;
                    Ok(staging.publish().await?)
                }
            }
        })
    }

    fn key(&self) -> Key {
        Key::builder("packages 1").add(std::env::consts::ARCH).add(&self.glibc).add_all(&self.specs).finish()
    }

    fn describe(&self) -> String {
        self.specs.join(", ")
    }

    async fn install(&self, store: &Store, staging: &Staging, progress: &Progress) -> Result<(), Error> {
        let specs = self.specs.iter().map(|spec| parse(spec)).collect::<Result<_, _>>()?;
        // The index and the unpacked packages, which prefixes share through hard links.
        let downloads = store.mutable_folder("conda", Key::builder("conda 1").finish()).await?;
        let channel = Channel::configured()?;
        let records = {
            let _spinner = progress.spinner(format!("Looking up {} on conda-forge", self.describe()));
            channel.solve(self, specs, &downloads.path().join("index")).await?
        };
        let size = ByteSize(records.iter().map(download_bar::size).fold(0, u64::saturating_add));
        if size > MAX_DOWNLOAD {
            let reason = format!("its {size} of downloads are more than the limit of {MAX_DOWNLOAD}");
            return Err(Error::Install { specs: self.describe(), reason });
        }
        let cache = package_cache(&downloads.path().join("packages")).await?;
        let bar = DownloadBar::new(progress, format!("Installing {}", self.describe()), &records);
        Installer::new()
            .with_download_client(channel.into_client())
            .with_max_concurrent_requests(PARALLEL_DOWNLOADS)
            .with_package_cache(cache)
            .with_alternative_target_prefix(staging.final_path())
            // Link scripts would run on the host, outside any sandbox.
            .with_execute_link_scripts(false)
            .with_reporter(bar)
            .install(staging.path(), records)
            .await
            .map_err(|error| Error::Install { specs: self.describe(), reason: with_causes(&error) })?;
        Ok(())
    }
}

/// rattler's cache in `folder`, rid of the hidden folders that a killed run was unpacking into.
async fn package_cache(folder: &Path) -> Result<PackageCache, sandtest_store::Error> {
    let cache = PackageCache::new(folder);
    let _lock = cache.acquire_global_lock().await.map_err(io::Error::other).during("lock", folder)?;
    for path in children(folder)? {
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) && path.is_dir() {
            remove_tree(&path).during("remove", &path)?;
        }
    }
    Ok(cache)
}

fn parse(text: &str) -> Result<MatchSpec, Error> {
    let invalid = |reason: String| Error::InvalidSpec { spec: text.to_owned(), reason };
    let mut spec =
        MatchSpec::from_str(text, ParseStrictness::Lenient).map_err(|error| invalid(error.to_string()))?;
    // The channel is dropped from the spec, because a mirror's URL would not match it.
    let other_channel = spec.channel.take().is_some_and(|channel| channel.name() != "conda-forge");
    if other_channel || spec.url.is_some() {
        return Err(invalid("packages come from conda-forge only".to_owned()));
    }
    Ok(spec)
}
