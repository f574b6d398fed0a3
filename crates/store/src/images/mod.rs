//! Root file systems: from a registry, an OCI layout or a plain folder.

mod challenge;
mod client;
mod digest;
mod entrypoint;
mod error;
mod folder;
mod image;
mod layers;
mod layout;
mod login;
mod manifest;
mod origin;
mod reference;
mod registry;
#[cfg(test)]
mod tests;
mod transport;
mod user;

use std::path::Path;

use futures_util::future::BoxFuture;
pub use sandtest_spec::config::Image as Source;

use self::digest::Digest;
pub use self::error::{Error, Fault};
use self::image::Record;
pub use self::image::{Details, Image};
use self::layout::Layout;
use self::manifest::Manifest;
use self::origin::Origin;
use self::reference::{Reference, Version};
use self::registry::Registry;
pub use self::user::{UnknownAccount, User};
use crate::tree::children;
use crate::{Claim, Key, Progress, Reuse, Staging, Store, blocking};

/// Records of pulled images, by reference.
const PULLED: &str = "image";
/// Records of images from layouts, by digest.
const LOADED: &str = "layout";

/// When to ask the registry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pull {
    /// Only for an image that is not in the store.
    #[default]
    IfMissing,
    /// Each time, to see whether a tag has moved. Layers that we have are not fetched again.
    Always,
    /// Not at all.
    Never,
}

/// The image that `source` names, fetched and unpacked as needed; `None` for the host.
pub fn resolve<'a>(
    store: &'a Store,
    source: &'a Source,
    pull: Pull,
    progress: &'a Progress,
) -> BoxFuture<'a, Result<Option<Image>, Error>> {
    Box::pin(find(store, source, pull, progress))
}

async fn find(
    store: &Store,
    source: &Source,
    pull: Pull,
    progress: &Progress,
) -> Result<Option<Image>, Error> {
    let store = store.reporting_to(progress);
    let image = match source {
        Source::Host => return Ok(None),
        Source::Registry(reference) => Box::pin(from_registry(&store, reference, pull)).await,
        Source::Layout { dir, tag } => {
            Box::pin(from_layout(&store, dir, tag.as_deref(), source.to_string())).await
        }
        Source::Folder(path) => {
            let path = path.clone();
            blocking(move || folder::open(&store, &path)).await
        }
    };
    image.map(Some).map_err(|fault| Error { image: source.to_string(), fault })
}

/// The pulled images that can start without a network, by name.
pub fn list(store: &Store) -> Result<Vec<Details>, crate::Error> {
    let mut images = Vec::new();
    for link in children(&store.entries_dir().join(PULLED))?.iter().filter(|path| path.is_symlink()) {
        if let Some(record) = crate::entry::current(link)? {
            images.extend(Image::load(store, record)?.and_then(|image| image.details().cloned()));
        }
    }
    images.sort_by(|a, b| a.reference.cmp(&b.reference));
    Ok(images)
}

async fn from_registry(store: &Store, text: &str, pull: Pull) -> Result<Image, Fault> {
    let reference: Reference = text.parse()?;
    let key = record_key(&reference.to_string());
    if pull == Pull::Never {
        let image = store.get(PULLED, key)?.map(|record| Image::load(store, record)).transpose()?;
        return image.flatten().ok_or(Fault::NotPulled);
    }
    let may_move = pull == Pull::Always && matches!(reference.version, Version::Tag(_));
    let staging =
        match claim(store, PULLED, key, if may_move { Reuse::Never } else { Reuse::IfPresent }).await? {
            Ok(image) => return Ok(image),
            Err(staging) => staging,
        };
    let spinner = store.progress.spinner(format!("Looking up {reference}"));
    let registry = Registry::connect(&reference, &store.progress).await?;
    let top = registry.manifest(&reference.version).await?;
    drop(spinner);
    fetch(store, staging, &Origin::Registry(registry.into()), &top, reference.to_string()).await
}

async fn from_layout(store: &Store, dir: &Path, tag: Option<&str>, name: String) -> Result<Image, Fault> {
    let (layout, top) = Layout::open(dir, tag)?;
    let staging = match claim(store, LOADED, record_key(top.digest.as_str()), Reuse::IfPresent).await? {
        Ok(image) => return Ok(image),
        Err(staging) => staging,
    };
    let origin = Origin::Layout(layout);
    let top = origin.manifest(&top).await?;
    fetch(store, staging, &origin, &top, name).await
}

fn record_key(name: &str) -> Key {
    Key::builder("image record 1").add(name).add(std::env::consts::ARCH).finish()
}

/// The recorded image if it is whole, or else the right to record it.
async fn claim(
    store: &Store,
    kind: &str,
    key: Key,
    mut reuse: Reuse,
) -> Result<Result<Image, Staging>, crate::Error> {
    loop {
        match store.claim(kind, key, reuse).await? {
            Claim::Vacant(staging) => return Ok(Err(staging)),
            Claim::Ready(record) => match Image::load(store, record)? {
                Some(image) => return Ok(Ok(image)),
                None => reuse = Reuse::Never,
            },
        }
    }
}

/// Fetches the image whose manifest or index is `top`, and publishes its record.
async fn fetch(
    store: &Store,
    staging: Staging,
    origin: &Origin,
    top: &[u8],
    name: String,
) -> Result<Image, Fault> {
    let manifest = Manifest::fetch(origin, manifest::parse(top, "manifest")?).await?;
    let folders = layers::fetch(store, origin, &manifest.layers, staging.work_dir(), &name).await?;
    let record = Record::new(name, Digest::of(top).to_string(), manifest, &folders)?;
    staging.write_note(&record)?;
    Ok(Image::new(staging.publish().await?, record, folders))
}
