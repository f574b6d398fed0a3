//! Starting, restarting and removing the project's stack.

use sandtest_stack::{Name, Plan, Record, Status, Up, Urgency};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Target, project};
use crate::call::Call;
use crate::connections::STOP_PATIENCE;
use crate::failure::{Failure, Result};

#[derive(Deserialize, JsonSchema)]
pub(super) struct UpArgs {
    /// Give each tester its own. Default: the project's own
    name: Option<String>,
    /// Folder of sandtest.toml, if not the working directory. Pass the returned name to other tools
    dir: Option<String>,
    /// Start again from nothing, with a new database. Needed after editing migrations or the seed
    #[serde(default)]
    fresh: bool,
}

pub(super) async fn up(call: Call, UpArgs { name, dir, fresh }: UpArgs) -> Result<Value> {
    let plan = project(&call, dir.as_deref()).await?;
    let name = name.as_deref().map_or_else(|| Name::for_project(&plan.config.dir), Name::new)?;
    if let Some(earlier) = call.find(&name)? {
        make_way(&call, &earlier, &plan, fresh).await?;
    }
    let (stack, up) = call.bring_up(&name, plan).await?;
    let state = match up {
        Up::Created => "created",
        Up::Resumed => {
            stack.overridden().await?.into_iter().for_each(|warning| call.warn(warning));
            "resumed"
        }
        Up::AlreadyRunning => {
            stack.restart(None).await?.warning.into_iter().for_each(|warning| call.warn(warning));
            "restarted"
        }
    };
    let info = stack.info();
    info.warnings.iter().for_each(|warning| call.warn(warning));
    Ok(json!({
        "name": name,
        "state": state,
        "services": info.services,
        "database": info.has_database,
        "published": info.published,
    }))
}

/// Removes or stops the earlier stack of that name, unless restarting its services is enough.
async fn make_way(call: &Call, earlier: &Record, plan: &Plan, fresh: bool) -> Result<()> {
    let name = &earlier.name;
    if earlier.plan.file != plan.file {
        return Err(Failure::new(format!(
            "sandbox `{name}` already exists and is not this project's; choose another name"
        )));
    }
    if fresh {
        call.remove(name).await?;
    } else if earlier.plan.config.sandbox.image != plan.config.sandbox.image {
        return Err(Failure::new(format!(
            "`{name}` was started on another image; pass `fresh` to replace it, which deletes its files, database and snapshots"
        )));
    } else if earlier.status == Status::Running && earlier.plan != *plan {
        call.stop(name, Urgency::Within(STOP_PATIENCE)).await?;
    }
    Ok(())
}

pub(super) async fn down(call: Call, target: Target) -> Result<Value> {
    let name = target.name(&call)?;
    call.remove(&name).await?;
    Ok(json!({ "name": name, "removed": true }))
}
