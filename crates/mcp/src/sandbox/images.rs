//! The images that are in the store.

use sandtest_spec::config::Image;
use sandtest_store::images::{self, Details, Pull};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::time;
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::policy::image_folder;
use crate::tool::Effect::Reads;
use crate::tool::{NoArgs, Tool};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("image_list", Reads, list, "List the pulled images, which can start offline."),
        Tool::new("image_inspect", Reads, inspect, "Show a pulled image's user, variables and layers."),
    ]
}

/// The image that `text` names, if the agent may read it.
pub(super) fn parse(call: &Call, text: &str) -> Result<Image> {
    let image = text.parse::<Image>()?.relative_to(&call.settings.cwd);
    if let Some(folder) = image_folder(&image) {
        call.settings.host_path(folder)?;
    }
    Ok(image)
}

fn describe(details: &Details) -> Value {
    json!({
        "reference": details.reference,
        "sizeBytes": details.layers.iter().fold(0_u64, |sum, (_, size)| sum.saturating_add(*size)),
        "manifestDigest": details.digest,
        "architecture": details.config["architecture"],
        "os": details.config["os"],
        "layerCount": details.layers.len(),
        "createdAt": time(details.pulled_at),
    })
}

async fn list(call: Call, _: NoArgs) -> Result<Value> {
    call.blocking(|call| Ok(images::list(&call.store)?.iter().map(describe).collect())).await
}

#[derive(Deserialize, JsonSchema)]
struct InspectArgs {
    reference: String,
}

async fn inspect(call: Call, InspectArgs { reference }: InspectArgs) -> Result<Value> {
    let image = images::resolve(&call.store, &parse(&call, &reference)?, Pull::Never, &call.progress).await?;
    let details = image.as_ref().and_then(images::Image::details);
    let details = details.ok_or_else(|| Failure::new(format!("`{reference}` is not an OCI image")))?;
    let layers = details.layers.iter().map(|(digest, size)| json!({ "digest": digest, "sizeBytes": size }));
    Ok(json!({
        "handle": describe(details),
        "config": details.config["config"],
        "layers": layers.collect::<Vec<_>>(),
    }))
}
