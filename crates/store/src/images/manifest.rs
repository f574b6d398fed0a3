//! The JSON documents that describe an image, in OCI's format or Docker's, and choosing among them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use super::Fault;
use super::digest::Digest;
use super::origin::Origin;
use crate::unpack::Limits;

pub(super) const MEDIA_TYPES: &[&str] = &[
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// Old tools wrote the last two.
const CONFIG_TYPES: [&str; 4] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
    "",
];
pub(super) const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const MAX_NESTED_INDEXES: usize = 4;
const MAX_LAYERS: usize = 1000;

/// Points to a blob.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    #[serde(skip_serializing)]
    pub platform: Option<Platform>,
    #[serde(default, skip_serializing)]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    pub(super) fn ours() -> Self {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Self { os: "linux".to_owned(), architecture: architecture.to_owned(), variant: None }
    }

    fn runs_here(&self) -> bool {
        let ours = Self::ours();
        (&self.os, &self.architecture) == (&ours.os, &ours.architecture)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os.escape_debug(), self.architecture.escape_debug())
    }
}

/// An index, which has `manifests`, or a manifest, which has the others.
#[derive(Deserialize)]
pub(super) struct Document {
    #[serde(default, deserialize_with = "verifiable")]
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

/// Skips the entries of an index whose digests use an algorithm that we cannot verify.
fn verifiable<'de, D: Deserializer<'de>>(list: D) -> Result<Option<Vec<Descriptor>>, D::Error> {
    let Some(entries) = Option::<Vec<serde_json::Value>>::deserialize(list)? else { return Ok(None) };
    let known = entries.into_iter().filter(|entry| !entry["digest"].as_str().is_some_and(Digest::is_foreign));
    let read = |entry| Descriptor::deserialize(entry).map_err(serde::de::Error::custom);
    known.map(read).collect::<Result<_, _>>().map(Some)
}

/// An image for this machine, less the contents of its layers.
pub(super) struct Manifest {
    /// Bottom first.
    pub layers: Vec<Descriptor>,
    /// The image's configuration, as it is published.
    pub config: serde_json::Value,
}

impl Manifest {
    /// Follows `document` down to the manifest for this machine.
    pub(super) async fn fetch(origin: &Origin, mut document: Document) -> Result<Self, Fault> {
        for _ in 0..MAX_NESTED_INDEXES {
            let Some(manifests) = &document.manifests else { break };
            // Tools would disagree on what such a document stands for.
            if document.layers.is_some() {
                return Err(Fault::Malformed("its manifest is an index too".into()));
            }
            let chosen = choose(manifests)?;
            document = parse(&origin.manifest(chosen).await?, "manifest")?;
        }
        if document.manifests.is_some() {
            return Err(Fault::Malformed(format!(
                "its indexes are nested more than {MAX_NESTED_INDEXES} deep"
            )));
        }
        let Some(config) = document.config else {
            return Err(Fault::Malformed(
                "its manifest is in neither OCI's format nor Docker's second".into(),
            ));
        };
        let layers = document.layers.unwrap_or_default();
        check_layers(&layers)?;
        if !CONFIG_TYPES.contains(&config.media_type.as_str()) {
            return Err(Fault::Malformed(format!("it is no container image, but a {:?}", config.media_type)));
        }
        let config = origin.document(&config).await?;
        let platform: Platform = parse(&config, "configuration")?;
        if !platform.runs_here() {
            return Err(wrong_platform([&platform]));
        }
        Ok(Self { layers, config: parse(&config, "configuration")? })
    }
}

fn check_layers(layers: &[Descriptor]) -> Result<(), Fault> {
    if layers.len() > MAX_LAYERS {
        return Err(Fault::Malformed(format!("it has more than {MAX_LAYERS} layers")));
    }
    for Descriptor { media_type, digest, size, .. } in layers {
        if !media_type.contains(".tar") || media_type.contains("encrypted") {
            return Err(Fault::Malformed(format!("it holds a {media_type:?}, which is no layer of files")));
        } else if *size > Limits::DEFAULT.bytes {
            return Err(Fault::too_large(&format!("layer {digest}"), Limits::DEFAULT.bytes));
        }
    }
    Ok(())
}

/// The plainest build for this machine: `amd64` rather than `amd64/v3`, and an image rather than
/// something of an unknown media type.
pub(super) fn choose(manifests: &[Descriptor]) -> Result<&Descriptor, Fault> {
    manifests
        .iter()
        .filter(|manifest| manifest.platform.as_ref().is_none_or(Platform::runs_here))
        .min_by_key(|manifest| {
            let is_unknown = !MEDIA_TYPES.contains(&manifest.media_type.as_str());
            (is_unknown, manifest.platform.is_none(), manifest.platform.as_ref().map(|it| &it.variant))
        })
        .ok_or_else(|| wrong_platform(manifests.iter().filter_map(|manifest| manifest.platform.as_ref())))
}

fn wrong_platform<'a>(platforms: impl IntoIterator<Item = &'a Platform>) -> Fault {
    // Build attestations pose as images for `unknown/unknown`.
    let available =
        platforms.into_iter().filter(|platform| platform.os != "unknown").map(Platform::to_string);
    Fault::WrongPlatform { wanted: Platform::ours().to_string(), available: available.collect() }
}

pub(super) fn parse<T: DeserializeOwned>(json: &[u8], what: &str) -> Result<T, Fault> {
    serde_json::from_slice(json)
        .map_err(|error| Fault::Malformed(format!("its {what} is not valid: {error}")))
}
