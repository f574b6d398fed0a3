//! Starting, restarting and removing the project's stack.

use sandtest_runner::describe::Description;
use sandtest_stack::{Name, Stack, Up, UpOutcome};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Target, project};
use crate::call::Call;
use crate::failure::Result;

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
        earlier.plan.check_same_project(&name, &plan)?;
        if fresh {
            call.remove(&name).await?;
        }
    }
    let UpOutcome { stack, up, mut warnings } =
        Stack::up(&name, plan.clone(), &call.store, &call.progress).await?;
    // Restart even if no change was detected. The agent may have edited a file that git ignores, and it has
    // no other tool for a restart.
    if up == Up::AlreadyRunning {
        warnings.extend(stack.restart(None).await?.warning);
    }
    warnings.into_iter().for_each(|warning| call.warn(warning));
    let state = match up {
        Up::Created => "created",
        Up::Resumed => "resumed",
        Up::Restarted | Up::AlreadyRunning => "restarted",
    };
    let info = stack.info();
    let mut data = json!({
        "name": name,
        "state": state,
        "services": info.services,
        "database": info.has_database,
        "published": info.published,
    });
    let description = Description::of(&stack, &plan, &|path| call.settings.open(path)).await?;
    data["project"] = json!(description.shortened());
    Ok(data)
}

pub(super) async fn down(call: Call, target: Target) -> Result<Value> {
    let name = target.name(&call)?;
    call.remove(&name).await?;
    Ok(json!({ "name": name, "removed": true }))
}
