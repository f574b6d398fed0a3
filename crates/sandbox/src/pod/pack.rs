//! Packs what a stack of layers shows, once for all pods.
//!
//! Each layer's part is an archive of its own, so an edit to the project does not repack what set-up built.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use bytesize::ByteSize;
use sandtest_store::unpack::{Found, Merged};
use sandtest_store::{Entry, Key, Scratch, Store, blocking};
use sandtest_wire::agent::Context;
use tokio::sync::Mutex;

use super::places::unsupported;
use crate::{Error, Fault};

const FILE: &str = "files.tar.zst";
/// The size limit for one folder outside the store. More is most likely a build folder that nobody meant to send.
const MAX_SIZE: ByteSize = ByteSize::gib(2);

/// The archives that some pod's owner holds.
static IN_USE: Mutex<BTreeMap<String, Weak<Archive>>> = Mutex::const_new(BTreeMap::new());

/// Files as overlayfs would show them.
#[derive(Clone, Debug, Default)]
pub(super) struct Tree {
    /// Host folders, lowest first.
    pub layers: Vec<PathBuf>,
    /// The folder within them, if not their top.
    pub inside: PathBuf,
    /// Host paths to pass over.
    pub hidden: Vec<PathBuf>,
    /// Paths within the folder to pass over, in every layer.
    pub left_out: Vec<PathBuf>,
}

/// A zstd-compressed tar file.
#[derive(Debug)]
pub(super) struct Archive {
    /// A hash that identifies its contents.
    pub name: String,
    pub path: PathBuf,
    _kept_by: (Option<Entry>, Option<Scratch>),
}

/// What one layer adds to a tree: names with their files on the host.
struct Part {
    layer: PathBuf,
    members: Vec<(PathBuf, PathBuf, Metadata)>,
}

pub(super) async fn pack(store: &Store, tree: &Tree) -> Result<Vec<Arc<Archive>>, Error> {
    let tree = tree.clone();
    let mut archives = Vec::new();
    for (key, part) in blocking(move || tree.parts()).await? {
        let (mut in_use, name) = (IN_USE.lock().await, key.to_string());
        let archive = match in_use.get(&name).and_then(Weak::upgrade) {
            Some(archive) => archive,
            None => Arc::new(part.archive(store, key).await?),
        };
        in_use.retain(|_, archive| archive.strong_count() > 0);
        in_use.insert(name, Arc::downgrade(&archive));
        archives.push(archive);
    }
    Ok(archives)
}

impl Tree {
    pub fn of(layers: Vec<PathBuf>) -> Self {
        Self { layers, ..Self::default() }
    }

    fn parts(&self) -> Result<Vec<(Key, Part)>, Fault> {
        let mut top = Merged::root(self.layers.iter().map(PathBuf::as_path));
        if self.inside.parent().is_some() {
            let found = top.follow(&self.inside).context(format_args!("find {}", self.inside.display()))?;
            top = found.map(|found| found.contents).unwrap_or_default();
        }
        let part = |layer: &PathBuf| Part { layer: layer.clone(), members: Vec::new() };
        let mut parts: Vec<_> = self.layers.iter().map(part).collect();
        let mut folders = vec![(PathBuf::new(), self.inside.clone(), top)];
        while let Some((relative, on_host, folder)) = folders.pop() {
            for child in folder.names().map_err(unreadable(&on_host))? {
                let name = relative.join(&child);
                let found = folder.find(&child).map_err(unreadable(&on_host.join(&child)))?;
                let is_wanted = |found: &Found| {
                    !self.left_out.contains(&name)
                        && !self.hidden.iter().any(|path| found.path.starts_with(path))
                };
                let Some(Found { path, metadata, contents }) = found.filter(is_wanted) else { continue };
                if metadata.is_dir() {
                    folders.push((name.clone(), path.clone(), contents));
                }
                // A socket or a pipe leads to a process of this machine.
                if let Some(part) = parts.iter_mut().rfind(|part| path.starts_with(&part.layer))
                    && (metadata.is_dir() || metadata.is_file() || metadata.is_symlink())
                {
                    part.members.push((name, path, metadata));
                }
            }
        }
        Ok(parts.into_iter().filter(|part| !part.members.is_empty()).map(|part| (part.key(), part)).collect())
    }
}

impl Part {
    fn key(&self) -> Key {
        let mut key = Key::builder("pod archive 1");
        key.add_path(&self.layer);
        for (name, _, file) in &self.members {
            key.add_path(name).add(file.mode().to_le_bytes());
            if !file.is_dir() {
                key.add_all([file.ino(), file.size()].map(u64::to_le_bytes));
                key.add_all([file.ctime(), file.ctime_nsec()].map(i64::to_le_bytes));
            }
        }
        key.finish()
    }

    /// The archive of a layer in the store is cached there. A project changes too often, so its archive is
    /// temporary.
    async fn archive(self, store: &Store, key: Key) -> Result<Archive, Error> {
        let name = key.to_string();
        if self.layer.starts_with(store.cache_dir()) {
            let entry = store.entry("pod", key, async |staging| self.write_in(staging.path()).await).await?;
            return Ok(Archive { name, path: entry.path().join(FILE), _kept_by: (Some(entry), None) });
        }
        self.check_size()?;
        let scratch = store.scratch()?;
        self.write_in(scratch.path()).await?;
        Ok(Archive { name, path: scratch.path().join(FILE), _kept_by: (None, Some(scratch)) })
    }

    fn check_size(&self) -> Result<(), Error> {
        let mut sizes = BTreeMap::<_, u64>::new();
        for (name, _, file) in &self.members {
            *sizes.entry(name.iter().next().unwrap_or_default()).or_default() += file.size();
        }
        match (ByteSize(sizes.values().sum()), sizes.iter().max_by_key(|(_, size)| **size)) {
            (total, Some((largest, _))) if total > MAX_SIZE => Err(unsupported(
                format_args!("be sent the {total} in {}", self.layer.display()),
                format_args!(
                    "the most is {MAX_SIZE}; leave out `{}`, say, with `hide` under [sandbox]",
                    largest.display()
                ),
            )),
            _ => Ok(()),
        }
    }

    async fn write_in(self, folder: &Path) -> Result<(), Error> {
        let path = folder.join(FILE);
        let write = move || {
            let writing = || format!("write {}", path.display());
            let file = BufWriter::new(File::create(&path).context(writing())?);
            let mut archive = tar::Builder::new(zstd::Encoder::new(file, 0).context(writing())?);
            for (name, source, metadata) in &self.members {
                append(&mut archive, name, source, metadata).map_err(unreadable(source))?;
            }
            archive
                .into_inner()
                .and_then(zstd::Encoder::finish)
                .and_then(|file| Ok(file.into_inner()?))
                .context(writing())
        };
        blocking(write).await?;
        Ok(())
    }
}

/// The pod's user owns all of it, and is not root, so no mode may shut the owner out.
fn append(
    archive: &mut tar::Builder<impl io::Write>,
    name: &Path,
    source: &Path,
    metadata: &Metadata,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_metadata(metadata);
    header.set_mode(metadata.mode() & 0o777 | if metadata.is_dir() { 0o700 } else { 0o400 });
    if metadata.is_symlink() {
        return archive.append_link(&mut header, name, fs::read_link(source)?);
    } else if metadata.is_dir() {
        return archive.append_data(&mut header, name, io::empty());
    }
    let file = match File::open(source) {
        // Most likely an editor's temporary file. The next listing will not have it either.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let size = file.metadata()?.len();
    header.set_size(size);
    let mut contents = file.take(size);
    archive.append_data(&mut header, name, &mut contents)?;
    if contents.limit() == 0 { Ok(()) } else { Err(io::Error::other("it shrank while it was read")) }
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Fault {
    move |error| {
        let hint = if error.kind() == io::ErrorKind::PermissionDenied {
            "; `hide` under [sandbox] leaves it out"
        } else {
            ""
        };
        Fault::new(format_args!("pack {} for the pod", path.display()), format_args!("{error}{hint}"))
    }
}
