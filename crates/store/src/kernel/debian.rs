//! A kernel package of Debian's, known by its checksum.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use lzma_rust2::XzReader;
use sha2::{Digest, Sha256};

use sandtest_logging::LogIgnored;

use super::Error;
use crate::Progress;
use crate::network::{self, setting, with_causes};

const MIRROR: &str = "SANDTEST_DEBIAN_MIRROR";

/// One build of a kernel package.
#[derive(Debug)]
pub struct Package {
    /// Its name for apt.
    pub name: &'static str,
    /// Its version for apt.
    pub version: &'static str,
    pub(super) size: u64,
    pub(super) sha256: &'static str,
    /// Its address among Debian's snapshots. This hash is not used for verification.
    pub(super) sha1: &'static str,
}

/// Debian 12's kernel for virtual machines.
pub const DEBIAN: Package = Package {
    name: "linux-image-6.1.0-50-cloud-amd64",
    version: "6.1.176-1",
    size: 26_484_304,
    sha256: "efe19f605b6f54a8352e68d85a629abb2d30b72a085faef603a9152590baa791",
    sha1: "bec05d915c1fec4e146fad346441e761182a8c32",
};

impl Package {
    /// Where a mirror has it.
    pub fn path_in_mirror(&self) -> String {
        format!("pool/main/l/linux-signed-amd64/{}_{}_amd64.deb", self.name, self.version)
    }

    /// The addresses to try. Mirrors drop a package once it is replaced, and the snapshots never do.
    pub(super) fn sources(&self) -> Vec<String> {
        let in_mirror = |mirror: &str| format!("{}/{}", mirror.trim_end_matches('/'), self.path_in_mirror());
        match setting(MIRROR) {
            Some(mirror) => vec![in_mirror(&mirror)],
            None => vec![
                in_mirror("https://deb.debian.org/debian"),
                in_mirror("https://archive.debian.org/debian"),
                format!("https://snapshot.debian.org/file/{}", self.sha1),
            ],
        }
    }

    /// Saves it from the first source that has exactly this package.
    pub(super) async fn download(
        &self,
        sources: &[String],
        to: &Path,
        progress: &Progress,
    ) -> Result<(), Error> {
        let client = network::client().map_err(|error| Error::Fetch(with_causes(&error)))?;
        let mut failures = Vec::new();
        for source in sources {
            match self.download_from(&client, source, to, progress).await {
                Ok(()) => return Ok(()),
                Err(error) => failures.push(format!("  {}: {}", without_login(source), with_causes(&error))),
            }
        }
        Err(Error::Fetch(failures.join("\n")))
    }

    async fn download_from(
        &self,
        client: &reqwest::Client,
        url: &str,
        to: &Path,
        progress: &Progress,
    ) -> io::Result<()> {
        let failed = |error: reqwest::Error| io::Error::other(with_causes(&error.without_url()));
        let mut response =
            client.get(url).send().await.and_then(|it| it.error_for_status()).map_err(failed)?;
        let bar = progress.bytes("Fetching the guest kernel", self.size);
        let (mut file, mut checksum, mut length) = (File::create(to)?, Sha256::new(), 0);
        while length <= self.size
            && let Some(chunk) = response.chunk().await.map_err(failed)?
        {
            file.write_all(&chunk)?;
            checksum.update(&chunk);
            bar.advance(chunk.len() as u64);
            length += chunk.len() as u64;
        }
        match hex::encode(checksum.finalize()) == self.sha256 {
            true => Ok(()),
            false => Err(io::Error::other(format!("its SHA-256 is not {}", self.sha256))),
        }
    }
}

fn without_login(source: &str) -> String {
    let Ok(mut url) = url::Url::parse(source) else { return source.to_owned() };
    // These fail for an address that can have no login.
    url.set_username("").and_then(|()| url.set_password(None)).log_ignored();
    url.into()
}

/// Unpacks a package that has been verified, and returns the kernel's image in it.
pub(super) fn unpack(package: &Path, into: &Path) -> io::Result<PathBuf> {
    let mut parts = ar::Archive::new(BufReader::new(File::open(package)?));
    while let Some(mut part) = parts.next_entry().transpose()? {
        if part.header().identifier() == b"data.tar.xz" {
            let mut packed = Vec::new();
            part.read_to_end(&mut packed)?;
            tar::Archive::new(XzReader::new(packed.as_slice(), false)).unpack(into)?;
        }
    }
    let mut files = fs::read_dir(into.join("boot"))?.flatten();
    let image = files.find(|file| file.file_name().as_encoded_bytes().starts_with(b"vmlinuz"));
    image.map(|image| image.path()).ok_or_else(|| io::Error::other("it holds no kernel"))
}
