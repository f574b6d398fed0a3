//! Named folders, which outlive the sandboxes that mount them.

use sandtest_stack::Volume;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Labels, NameArg, all_names, remove_each};
use crate::call::Call;
use crate::failure::Result;
use crate::tool::Effect::{Adds, Changes, Reads};
use crate::tool::{NoArgs, Tool};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("volume_create", Adds, create, "Create a named folder that sandboxes can mount."),
        Tool::new("volume_list", Reads, list, "List volumes."),
        Tool::new("volume_inspect", Reads, inspect, "Show one volume."),
        Tool::new(
            "volume_remove",
            Changes,
            remove,
            "Remove volumes that no sandbox mounts, with their files.",
        ),
    ]
}

fn describe(volume: &Volume) -> Value {
    json!({
        "name": volume.name,
        "kind": "dir",
        "quotaMib": null,
        "usedBytes": volume.used_bytes(),
        "labels": volume.labels,
        "createdAt": volume.created,
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct CreateArgs {
    #[serde(flatten)]
    volume: NameArg,
    kind: Option<Kind>,
    size_mib: Option<u64>,
    quota_mib: Option<u64>,
    #[serde(default)]
    labels: Labels,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Directory,
    Disk,
}

async fn create(
    call: Call,
    CreateArgs { volume, kind, size_mib, quota_mib, labels }: CreateArgs,
) -> Result<Value> {
    if kind == Some(Kind::Disk) {
        call.warn("`kind`: every volume is a folder");
    }
    call.warn_of_unused("", &json!({ "sizeMib": size_mib, "quotaMib": quota_mib }));
    call.blocking(move |call| Ok(describe(&Volume::create(&call.store, &volume.parse()?, labels)?))).await
}

async fn list(call: Call, _: NoArgs) -> Result<Value> {
    call.blocking(|call| Ok(Volume::list(&call.store)?.iter().map(describe).collect())).await
}

async fn inspect(call: Call, named: NameArg) -> Result<Value> {
    call.blocking(move |call| Ok(describe(&Volume::get(&call.store, &named.parse()?)?))).await
}

#[derive(Deserialize, JsonSchema)]
struct RemoveArgs {
    name: Option<String>,
    #[serde(default)]
    names: Vec<String>,
}

async fn remove(call: Call, RemoveArgs { name, names }: RemoveArgs) -> Result<Value> {
    call.blocking(move |Call { store, .. }| {
        let names = all_names(name.as_ref(), &names)?;
        remove_each(&names, "name", |name| Volume::get(store, name), |volume| volume.remove(store))
    })
    .await
}
