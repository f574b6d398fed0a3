//! Getting an image's layers into the store.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use futures_util::stream::{FuturesOrdered, StreamExt};
use sandtest_logging::LogIgnored;
use tokio::sync::{Semaphore, mpsc};

use super::Fault;
use super::manifest::Descriptor;
use super::origin::Origin;
use crate::error::During;
use crate::network::PARALLEL_DOWNLOADS;
use crate::unpack::{self, LayerWriter};
use crate::{Claim, Entry, Key, Reuse, Staging, Store, blocking};

const KIND: &str = "layer";
/// A mount's options must fit in a page, and the project and its set-up steps need room there too.
pub(super) const MAX_FOLDERS: usize = 48;
const READ_BUFFER: usize = 256 << 10;

/// The layers that are unpacked into one folder: just one, unless the image has too many.
struct Group<'a> {
    /// Covers the layers below too, because links and implicit folders make the result depend on them.
    key: Key,
    layers: &'a [Descriptor],
}

fn groups(layers: &[Descriptor]) -> Vec<Group<'_>> {
    let (alone, together) = layers.split_at(layers.len().min(MAX_FOLDERS - 1));
    // An image with no layers still needs a root.
    let last = (layers.is_empty() || !together.is_empty()).then_some(together);
    let mut chain = Key::builder("layer 1");
    let group = |layers| {
        let digests = <[Descriptor]>::iter(layers).map(|layer| layer.digest.as_str());
        Group { key: chain.add_all(digests).finish(), layers }
    };
    alone.chunks(1).chain(last).map(group).collect()
}

/// The folders for `layers`, bottom first, if the store has them all.
pub(super) fn cached(store: &Store, layers: &[Descriptor]) -> Result<Option<Vec<Entry>>, crate::Error> {
    groups(layers).iter().map(|group| store.get(KIND, group.key)).collect()
}

/// The folders for `layers`, bottom first. Those that are missing download side by side into
/// `downloads`, and each is unpacked as soon as those below it are.
pub(super) async fn fetch(
    store: &Store,
    origin: &Origin,
    layers: &[Descriptor],
    downloads: &Path,
    name: &str,
) -> Result<Vec<Entry>, Fault> {
    let groups = groups(layers);
    let mut folders = Vec::new();
    for group in &groups {
        let Some(folder) = store.get(KIND, group.key)? else { break };
        folders.push(folder);
    }
    let missing = &groups[folders.len()..];
    if missing.is_empty() {
        return Ok(folders);
    }
    let wanted: Vec<&Descriptor> = missing.iter().flat_map(|group| group.layers).collect();
    let total = wanted.iter().fold(0, |total, layer| layer.size.saturating_add(total));
    let bar = store.progress.bytes(format!("Fetching {name}"), total);

    let slots = Semaphore::new(PARALLEL_DOWNLOADS);
    let mut transfers = FuturesOrdered::new();
    for (number, layer) in wanted.iter().enumerate() {
        let (slots, bar) = (&slots, &bar);
        transfers.push_back(async move {
            let _slot = slots.acquire().await;
            let path = origin.layer(layer, &downloads.join(number.to_string()), bar).await?;
            Ok::<_, Fault>(Blob { descriptor: (*layer).clone(), path })
        });
    }
    let (arrived, mut arrivals) = mpsc::channel(wanted.len().max(1));
    // A failed download is passed on in layer order, so the layers below it are still unpacked and cached.
    let download = async {
        while let Some(blob) = transfers.next().await {
            arrived.send(blob).await.log_ignored();
        }
        std::future::pending().await
    };
    let unpack = async {
        for group in missing {
            let mut blobs = Vec::new();
            for _ in group.layers {
                blobs.extend(arrivals.recv().await.transpose()?);
            }
            folders.push(match store.claim(KIND, group.key, Reuse::IfPresent).await? {
                Claim::Ready(folder) => folder,
                Claim::Vacant(staging) => fill(staging, blobs, folders.clone()).await?.publish().await?,
            });
        }
        Ok(folders)
    };
    tokio::select! {
        folders = unpack => folders,
        never = download => never,
    }
}

async fn fill(staging: Staging, blobs: Vec<Blob>, below: Vec<Entry>) -> Result<Staging, Fault> {
    // Dropping this future drops `wanted`, which makes the thread's next read fail.
    let wanted = Arc::new(());
    let still_wanted = Arc::downgrade(&wanted);
    blocking(move || {
        let below: Vec<&Path> = below.iter().map(Entry::path).collect();
        let Some(last) = blobs.last() else { return Ok(staging) };
        let mut writer = LayerWriter::new(staging.path(), &below).map_err(last.layer_fault())?;
        for blob in &blobs {
            writer.apply(blob.open(&still_wanted)?).map_err(blob.layer_fault())?;
        }
        writer.finish().map_err(last.layer_fault())?;
        Ok(staging)
    })
    .await
}

/// A layer's archive on disk.
struct Blob {
    descriptor: Descriptor,
    path: PathBuf,
}

impl Blob {
    /// Verifies it, and only then gives its tar stream. The first bytes decide how it is packed,
    /// since media types are often wrong.
    fn open(&self, wanted: &Weak<()>) -> Result<Box<dyn Read>, Fault> {
        let open = || {
            let file = File::open(&self.path)?;
            Ok::<_, io::Error>(BufReader::with_capacity(
                READ_BUFFER,
                CancellableReader { file, wanted: wanted.clone() },
            ))
        };
        let digest = &self.descriptor.digest;
        if !open().and_then(|file| digest.matches(file)).during("read", &self.path)? {
            return Err(Fault::Damaged { digest: digest.to_string() });
        }
        Ok(open().and_then(decompress).during("read", &self.path)?)
    }

    fn layer_fault(&self) -> impl FnOnce(unpack::Error) -> Fault {
        |cause| Fault::Layer { digest: self.descriptor.digest.to_string(), cause }
    }
}

fn decompress(mut file: impl BufRead + 'static) -> io::Result<Box<dyn Read>> {
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        // A frame, or one of the skippable frames that carry an index.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(file)?)
        }
        _ => Box::new(file),
    })
}

struct CancellableReader {
    file: File,
    wanted: Weak<()>,
}

impl Read for CancellableReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.wanted.strong_count() == 0 {
            Err(io::Error::other("cancelled"))
        } else {
            self.file.read(buffer)
        }
    }
}
