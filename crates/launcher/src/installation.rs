//! The launcher's files, and the names of what it keeps in the engine.

use std::env;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::error::{During, Error, Result};

/// Where packages put the Linux binary, from the launcher's folder.
const BINARY_PATHS: [&str; 2] = ["../libexec/sandtest-linux", "sandtest-linux"];
/// Each setting of these has a broker of its own.
const ENGINE_VARIABLES: [&str; 5] =
    ["SANDTEST_ENGINE", "DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION"];

pub(crate) struct Installation {
    pub launcher: PathBuf,
    pub linux_binary: PathBuf,
    /// The user's home folder.
    pub home: PathBuf,
    /// The private folder with the brokers' sockets.
    pub folder: PathBuf,
    /// What the helper's image is built on, if not on the Containerfile's default.
    pub base: Option<OsString>,
    /// The helper's image. Another Linux binary gets another name.
    pub image: String,
    /// The store's volume, which outlives versions.
    pub volume: String,
    /// The name of this version's broker.
    pub name: String,
}

impl Installation {
    pub fn find() -> Result<Self> {
        let launcher = env::current_exe().and_then(std::fs::canonicalize).during("find the launcher")?;
        let candidates = BINARY_PATHS.map(|path| launcher.with_file_name(path));
        let found = candidates.iter().find_map(|path| Some((path.clone(), path.metadata().ok()?)));
        let (linux_binary, file) = found.ok_or_else(|| Error::NoBinary(candidates[0].clone()))?;
        let home = env::home_dir().filter(|home| home.is_absolute()).ok_or(Error::NoHome)?;

        let chosen =
            setting("SANDTEST_HOME").map(std::path::absolute).transpose().during("find SANDTEST_HOME")?;
        let volume =
            chosen.as_ref().map_or("sandtest".into(), |path| format!("sandtest-{}", path_digest(path)));
        let folder = chosen.unwrap_or_else(|| home.join(".local/state/sandtest")).join("launcher");
        let base = setting("SANDTEST_HELPER_BASE");
        let build = digest((file.size(), file.mtime(), file.mtime_nsec(), &base));
        let image = format!("localhost/sandtest-helper:{}-{build}", env!("CARGO_PKG_VERSION"));
        let name = digest((&image, &volume, ENGINE_VARIABLES.map(setting)));
        let home = home.canonicalize().unwrap_or(home);
        Ok(Self { launcher, linux_binary, home, folder, base, image, volume, name })
    }

    /// The broker's file of this kind.
    pub fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(&self.name).with_extension(extension)
    }
}

/// A variable's value, unless it is unset or empty.
pub(crate) fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// It is short, because a socket's path is limited to about a hundred bytes.
fn digest(parts: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    format!("{:012x}", hasher.finish() >> 16)
}

/// FNV-1a. Unlike [`digest`], it must give every release the same name.
fn path_digest(path: &std::path::Path) -> String {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", path.as_os_str().as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, step))
}
