//! One step of a test, on the running stack.

use sandtest_runner::{SingleStep, StepOutcome};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use super::request::brief;
use crate::call::Call;
use crate::connections::Connected;
use crate::failure::Result;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Args {
    yaml: String,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn run(call: Call, Args { yaml, target }: Args) -> Result<Value> {
    let Connected { stack, record, .. } = target.connect(&call).await?;
    let config = &record.plan.config;
    let step = SingleStep::read(&yaml, &config.dir, &stack, config, &call.settings.file_access()).await?;
    let StepOutcome { problems, observed, captured, trace } = step.run(&stack).await?;
    stack.exits().await?.iter().for_each(|exit| call.warn(exit.to_string()));
    let problems: Vec<_> =
        problems.iter().map(|it| json!({ "message": it.message, "help": it.help })).collect();
    Ok(json!({
        "passed": problems.is_empty(),
        "problems": problems,
        "observed": observed,
        "captured": captured,
        "trace": brief(&trace),
    }))
}
