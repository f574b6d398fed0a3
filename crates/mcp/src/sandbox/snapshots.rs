//! Snapshots of a sandbox's files.

use sandtest_stack::{Name, Record, Snapshot};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Labels, NameArg, all_names, remove_each};
use crate::call::Call;
use crate::failure::{Code, Failure, Result};
use crate::tool::Effect::{Changes, Reads};
use crate::tool::{NoArgs, Tool};

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new("snapshot_create", Changes, create, "Save a stopped sandbox's files, for sandbox_restore."),
        Tool::new("snapshot_list", Reads, list, "List snapshots."),
        Tool::new("snapshot_remove", Changes, remove, "Remove snapshots that no sandbox is restored from."),
    ]
}

fn describe(snapshot: &Snapshot) -> Value {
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
struct CreateArgs {
    #[serde(flatten)]
    snapshot: NameArg,
    from_sandbox: String,
    #[serde(default)]
    labels: Labels,
    dest_dir: Option<String>,
    record_integrity: Option<bool>,
    #[serde(flatten)]
    force: Force,
}

async fn create(call: Call, args: CreateArgs) -> Result<Value> {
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
    call.blocking(move |_| Ok(describe(&snapshot))).await
}

async fn list(call: Call, _: NoArgs) -> Result<Value> {
    call.blocking(|call| Ok(Snapshot::list(&call.store)?.iter().map(describe).collect())).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RemoveArgs {
    path_or_name: Option<String>,
    #[serde(default)]
    path_or_names: Vec<String>,
    #[serde(flatten)]
    force: Force,
}

async fn remove(call: Call, RemoveArgs { path_or_name, path_or_names, force }: RemoveArgs) -> Result<Value> {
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
