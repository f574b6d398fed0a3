//! What an init container is sent: this very binary, and this machine's C library.
//!
//! The library runs a dynamic build of the agent, and Postgres, beside whatever the image has.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::GzEncoder;
use sandtest_kubernetes::OWN_FOLDER;
use sandtest_store::{Entry, Key, Store};
use sandtest_wire::agent::Context;
use sandtest_wire::agent::pod::{Launcher, PROGRAM};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::places::refusal;
use crate::Error;

const FILE: &str = "agent.tar.gz";
const LIBRARIES: &str = "/sandtest/agent/lib";
const LOCALES: &str = "/sandtest/agent/locale";
const LOADER: &str = "/sandtest/agent/lib/ld.so";
const HOST_LOADER: &str =
    if cfg!(target_arch = "aarch64") { "/lib/ld-linux-aarch64.so.1" } else { "/lib64/ld-linux-x86-64.so.2" };
/// The parts of glibc, which conda-forge's programs expect of the system and which only fit each other.
const GLIBC: &str = "libc.so.6 libdl.so.2 libm.so.6 libmvec.so.1 libnss_dns.so.2 libnss_files.so.2 \
    libpthread.so.0 libresolv.so.2 librt.so.1 libutil.so.1";
/// The one locale that a pod's database names.
const HOST_LOCALES: [&str; 2] = ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"];

/// An unoptimised build is three times the size, and would spend minutes on more.
const LEVEL: Compression = Compression::new(if cfg!(debug_assertions) { 1 } else { 6 });

/// Waiting here is quieter and quicker than on the store's lock.
static BUILDING: Mutex<()> = Mutex::const_new(());

#[derive(Debug)]
pub(super) struct Bundle {
    entry: Entry,
    note: Note,
}

#[derive(Debug, Serialize, Deserialize)]
struct Note {
    is_static: bool,
    has_glibc: bool,
}

impl Bundle {
    pub async fn of(store: &Store, binary: Option<&Path>) -> Result<Self, Error> {
        // The loader, which is another process, has to find it too.
        let binary =
            binary.map_or_else(|| format!("/proc/{}/exe", std::process::id()).into(), Path::to_owned);
        let mut key = Key::builder("pod agent 1");
        for path in [&binary, Path::new(HOST_LOADER), Path::new("/etc/ld.so.cache")] {
            let stamp = fs::metadata(path)
                .ok()
                .map(|file| (file.ino(), file.size(), file.mtime(), file.mtime_nsec()));
            key.add(format!("{stamp:?}"));
        }
        let _turn = BUILDING.lock().await;
        let build = async |staging: &sandtest_store::Staging| {
            let archive = staging.path().join(FILE);
            let note = tokio::task::spawn_blocking(move || write(&archive, &binary)).await;
            Ok::<_, Error>(
                staging.write_note(&note.map_err(io::Error::from).flatten().context("pack the agent")?)?,
            )
        };
        let entry = store.entry("pod", key.finish(), build).await?;
        Ok(Self { note: entry.note()?, entry })
    }

    pub fn archive(&self) -> PathBuf {
        self.entry.path().join(FILE)
    }

    /// The command that runs the agent.
    pub fn command(&self) -> Vec<String> {
        let loader = if self.note.is_static { Vec::new() } else { loader() };
        [loader, vec![PROGRAM.to_owned()]].concat()
    }

    /// What runs this machine's other programs.
    pub fn launcher(&self) -> Result<Launcher, Error> {
        if !self.note.has_glibc {
            return Err(refusal("run Postgres", "this machine has no glibc to send with it"));
        }
        Ok(Launcher { argv: loader(), env: vec![("LOCPATH".to_owned(), LOCALES.to_owned())] })
    }
}

fn loader() -> Vec<String> {
    [LOADER, "--inhibit-cache", "--library-path", LIBRARIES].map(String::from).into()
}

fn write(path: &Path, binary: &Path) -> io::Result<Note> {
    let own = libraries_of(binary);
    let libc = libraries_of(Path::new("/bin/sh")).into_iter().find(|library| library.ends_with("libc.so.6"));
    let glibc = libc.iter().flat_map(|libc| GLIBC.split(' ').map(|name| libc.with_file_name(name)));
    let libraries: BTreeSet<_> =
        glibc.filter(|library| library.exists()).chain(own.iter().cloned()).collect();

    let mut archive = tar::Builder::new(GzEncoder::new(BufWriter::new(File::create(path)?), LEVEL));
    // Owners and times of this machine mean nothing there, and tar would warn of some.
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    let inside = |path: &'static str| Path::new(path).strip_prefix(OWN_FOLDER).unwrap_or(Path::new(path));
    archive.append_path_with_name(binary, inside(PROGRAM))?;
    for library in &libraries {
        archive.append_path_with_name(
            library,
            inside(LIBRARIES).join(library.file_name().unwrap_or_default()),
        )?;
    }
    if !libraries.is_empty() {
        archive.append_path_with_name(HOST_LOADER, inside(LOADER))?;
    }
    if let Some(locale) = HOST_LOCALES.into_iter().find(|locale| Path::new(locale).is_dir()) {
        archive.append_dir_all(inside(LOCALES).join("C.utf8"), locale)?;
    }
    archive.into_inner()?.finish()?.into_inner()?;
    Ok(Note { is_static: own.is_empty(), has_glibc: libc.is_some() })
}

/// There are none for a static program, and none that we can tell of without glibc's loader.
fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let listed =
        Command::new(HOST_LOADER).arg("--list").arg(program).env_clear().stdin(Stdio::null()).output();
    let listed =
        listed.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    listed.lines().filter_map(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0.into())).collect()
}
