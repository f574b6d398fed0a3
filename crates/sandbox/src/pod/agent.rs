//! What an init container is sent: this very binary, and this machine's C library.
//!
//! The library runs a dynamic build of the agent, and Postgres, beside whatever the image has.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use sandtest_kubernetes::OWN_FOLDER;
use sandtest_store::{Entry, Key, Store, blocking};
use sandtest_wire::agent::Context;
use sandtest_wire::agent::pod::{Launcher, PROGRAM};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::places::unsupported;
use crate::Error;
use crate::elf::{LIBRARY_INDEX, Program};

const FILE: &str = "agent.tar.gz";
const LIBRARIES: &str = "/sandtest/agent/lib";
const LOCALES: &str = "/sandtest/agent/locale";
const LOADER: &str = "/sandtest/agent/lib/ld.so";
/// Shows where this machine keeps its C library, which a static build cannot tell.
const SHELL: &str = "/bin/sh";
/// The parts of glibc, which conda-forge's programs expect of the system and which only fit each other.
const GLIBC: &str = "libc.so.6 libdl.so.2 libm.so.6 libmvec.so.1 libnss_dns.so.2 libnss_files.so.2 \
    libpthread.so.0 libresolv.so.2 librt.so.1 libutil.so.1";
/// The one locale that a pod's database names.
const HOST_LOCALES: [&str; 2] = ["/usr/lib/locale/C.utf8", "/usr/lib/locale/C.UTF-8"];

/// A debug build is three times the size, and is packed again after each change.
const LEVEL: Compression = Compression::new(if cfg!(debug_assertions) { 1 } else { 6 });

/// Tasks of one process wait here, since the store's lock is slower and reports that it is waiting.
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
        // Not `/proc/self`, since the loader runs as another process and must find this binary too.
        let binary =
            binary.map_or_else(|| format!("/proc/{}/exe", std::process::id()).into(), Path::to_owned);
        let mut key = Key::builder("pod agent 2");
        for path in [&binary, Path::new(SHELL), Path::new(LIBRARY_INDEX)] {
            let stamp = fs::metadata(path)
                .ok()
                .map(|file| (file.ino(), file.size(), file.mtime(), file.mtime_nsec()));
            key.add(format!("{stamp:?}"));
        }
        let _building = BUILDING.lock().await;
        let build = async |staging: &sandtest_store::Staging| {
            let archive = staging.path().join(FILE);
            let note = blocking(move || write(&archive, binary)).await.context("pack the agent")?;
            Ok::<_, Error>(staging.write_note(&note)?)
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
            return Err(unsupported("run Postgres", "this machine has no glibc to send with it"));
        }
        Ok(Launcher { argv: loader(), env: vec![("LOCPATH".to_owned(), LOCALES.to_owned())] })
    }
}

fn loader() -> Vec<String> {
    [LOADER, "--inhibit-cache", "--library-path", LIBRARIES].map(String::from).into()
}

fn write(path: &Path, binary: PathBuf) -> io::Result<Note> {
    let (agent, glibc) = (Program::read(binary)?, Glibc::find());
    let loader = agent.loader.as_ref().or(glibc.as_ref().map(|glibc| &glibc.loader));
    let mut libraries = agent.libraries()?;
    libraries.retain(|library| Some(library) != loader && library != Path::new(LIBRARY_INDEX));
    libraries.extend(glibc.iter().flat_map(|glibc| glibc.libraries.iter().cloned()));

    let mut archive = tar::Builder::new(GzEncoder::new(BufWriter::new(File::create(path)?), LEVEL));
    // Owners and times of this machine mean nothing there, and tar would warn of some.
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    let inside = |path: &'static str| Path::new(path).strip_prefix(OWN_FOLDER).unwrap_or(Path::new(path));
    let (file, mut header) = (File::open(&agent.path)?, tar::Header::new_gnu());
    header.set_metadata_in_mode(&file.metadata()?, tar::HeaderMode::Deterministic);
    header.set_size(agent.length);
    archive.append_data(&mut header, inside(PROGRAM), file.take(agent.length))?;
    for library in &libraries {
        archive.append_path_with_name(
            library,
            inside(LIBRARIES).join(library.file_name().unwrap_or_default()),
        )?;
    }
    if let Some(loader) = loader {
        archive.append_path_with_name(loader, inside(LOADER))?;
    }
    if let Some(locale) = HOST_LOCALES.into_iter().find(|locale| Path::new(locale).is_dir()) {
        archive.append_dir_all(inside(LOCALES).join("C.utf8"), locale)?;
    }
    archive.into_inner()?.finish()?.into_inner()?;
    Ok(Note { is_static: agent.loader.is_none(), has_glibc: glibc.is_some() })
}

struct Glibc {
    loader: PathBuf,
    libraries: Vec<PathBuf>,
}

impl Glibc {
    fn find() -> Option<Self> {
        let shell = Program::read(SHELL.into()).ok()?;
        let libc = shell.libraries().ok()?.into_iter().find(|library| library.ends_with("libc.so.6"))?;
        let parts = GLIBC.split(' ').map(|name| libc.with_file_name(name));
        Some(Self { loader: shell.loader?, libraries: parts.filter(|part| part.exists()).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_agent_needs_no_loader_and_still_brings_glibc_for_postgres() {
        let folder = tempfile::tempdir().unwrap();
        let note = write(&folder.path().join(FILE), crate::elf::static_program().into()).unwrap();
        assert!(note.is_static && note.has_glibc);

        let packed = flate2::read::GzDecoder::new(File::open(folder.path().join(FILE)).unwrap());
        tar::Archive::new(packed).unpack(folder.path()).unwrap();
        let here = |word: &str| word.replacen(OWN_FOLDER, folder.path().to_str().unwrap(), 1);
        let loader: Vec<_> = loader().iter().map(|word| here(word)).collect();
        let listed =
            std::process::Command::new(&loader[0]).args(&loader[1..]).args(["--list", SHELL]).output();
        let listed = String::from_utf8(listed.unwrap().stdout).unwrap();
        assert!(listed.contains(&here("/sandtest/agent/lib/libc.so.6")), "{listed}");
    }
}
