mod local;
mod protocol;
mod pulls;
mod server;

use std::collections::HashMap;

use serde_json::{Value, json};

use super::digest::Digest;
use super::manifest::Platform;
use super::{Error, Image, Pull, resolve};
use crate::{Progress, Store};

/// The contents of a registry or layout, by digest and by tag.
#[derive(Clone, Default)]
struct Blobs(HashMap<String, Vec<u8>>);

impl Blobs {
    /// Returns its descriptor.
    fn add(&mut self, media_type: &str, blob: &[u8]) -> Value {
        self.0.insert(digest(blob), blob.to_vec());
        json!({ "mediaType": media_type, "digest": digest(blob), "size": blob.len() })
    }

    fn add_document(&mut self, tag: &str, document: &Value) -> Value {
        self.0.insert(tag.to_owned(), document.to_string().into_bytes());
        self.add("application/vnd.oci.image.manifest.v1+json", document.to_string().as_bytes())
    }

    fn add_image(&mut self, tag: &str, layers: &[Vec<u8>]) -> Value {
        self.add_configured(tag, layers, &our_platform())
    }

    fn add_configured(&mut self, tag: &str, layers: &[Vec<u8>], config: &Value) -> Value {
        let layers: Vec<_> =
            layers.iter().map(|it| self.add("application/vnd.oci.image.layer.v1.tar", it)).collect();
        let config = self.add("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes());
        self.add_document(tag, &json!({ "schemaVersion": 2, "config": config, "layers": layers }))
    }
}

fn digest(blob: &[u8]) -> String {
    Digest::of(blob).to_string()
}

fn our_platform() -> Value {
    let platform = Platform::ours().to_string();
    json!({ "os": "linux", "architecture": platform.strip_prefix("linux/") })
}

async fn get(store: &Store, source: &str, pull: Pull) -> Result<Image, Error> {
    resolve(store, &source.parse().unwrap(), pull, &Progress::silent()).await.map(Option::unwrap)
}
