//! What outlives a sandbox: named volumes, and snapshots of its files.

use sandtest_stack::{Name, Record, Snapshot, Volume};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Labels, Named, all_names};
use crate::call::Call;
use crate::failure::{Code, Failure, Result};
use crate::tool::Effect::{Adds, Changes, Reads};
use crate::tool::{Nothing, Tool};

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
        Tool::new("snapshot_create", Changes, take, "Save a stopped sandbox's files, for sandbox_restore."),
        Tool::new("snapshot_list", Reads, snapshots, "List snapshots."),
        Tool::new("snapshot_remove", Changes, discard, "Remove snapshots that no sandbox is restored from."),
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
    volume: Named,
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

async fn list(call: Call, _: Nothing) -> Result<Value> {
    call.blocking(|call| Ok(Volume::list(&call.store)?.iter().map(describe).collect())).await
}

async fn inspect(call: Call, named: Named) -> Result<Value> {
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

/// Removes nothing unless all of `names`, which came as `argument`, are there.
fn remove_each<T>(
    names: &[Name],
    argument: &str,
    find: impl Fn(&Name) -> sandtest_stack::Result<T>,
    remove: impl Fn(T) -> sandtest_stack::Result<()>,
) -> Result<Value> {
    if names.is_empty() {
        return Err(Failure::invalid(format!("give `{argument}` or `{argument}s`")));
    }
    names.iter().map(find).collect::<Result<Vec<_>, _>>()?.into_iter().try_for_each(remove)?;
    Ok(names.iter().map(|name| json!({ argument: name, "removed": true })).collect())
}

fn describe_snapshot(snapshot: &Snapshot) -> Value {
    json!({
        "name": snapshot.name,
        // Clients pass this on as `pathOrName`.
        "path": snapshot.name,
        "imageRef": snapshot.plan.config.sandbox.image.to_string(),
        "scope": "disk",
        "sizeBytes": snapshot.used_bytes().to_string(),
        "sourceSandbox": snapshot.sandbox,
        "labels": snapshot.labels,
        "createdAt": snapshot.created,
    })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Force {
    force: bool,
    /// Needed with `force`
    confirm: bool,
}

impl Force {
    fn granted(&self, call: &Call) -> Result<bool> {
        if self.force && !self.confirm && !call.settings.dangerous {
            return Err(Failure::with_code(
                Code::DangerousOperationDisabled,
                "`force` needs `confirm: true`",
            ));
        }
        Ok(self.force)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TakeArgs {
    #[serde(flatten)]
    snapshot: Named,
    from_sandbox: String,
    #[serde(default)]
    labels: Labels,
    dest_dir: Option<String>,
    record_integrity: Option<bool>,
    #[serde(flatten)]
    force: Force,
}

async fn take(call: Call, args: TakeArgs) -> Result<Value> {
    if args.dest_dir.is_some() {
        return Err(Failure::unsupported("`destDir`", "snapshots are kept by name"));
    }
    if args.record_integrity == Some(true) {
        return Err(Failure::unsupported("`recordIntegrity`", "leave it out"));
    }
    let (name, replace) = (args.snapshot.parse()?, args.force.granted(&call)?);
    let record = Record::get(&call.store, &Name::new(&args.from_sandbox)?)?;
    call.admit(&record.plan).await?;
    let snapshot = Snapshot::take(&call.store, &name, &record.name, args.labels, replace).await?;
    call.blocking(move |_| Ok(describe_snapshot(&snapshot))).await
}

async fn snapshots(call: Call, _: Nothing) -> Result<Value> {
    call.blocking(|call| Ok(Snapshot::list(&call.store)?.iter().map(describe_snapshot).collect())).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct DiscardArgs {
    path_or_name: Option<String>,
    #[serde(default)]
    path_or_names: Vec<String>,
    #[serde(flatten)]
    force: Force,
}

async fn discard(
    call: Call,
    DiscardArgs { path_or_name, path_or_names, force }: DiscardArgs,
) -> Result<Value> {
    if force.granted(&call)? {
        call.warn("`force` has no effect: a snapshot is kept for as long as a sandbox stands on it");
    }
    call.blocking(move |Call { store, .. }| {
        let names = all_names(path_or_name.as_ref(), &path_or_names)?;
        remove_each(
            &names,
            "pathOrName",
            |name| Snapshot::get(store, name),
            |snapshot| snapshot.remove(store),
        )
    })
    .await
}
