//! Setting a running stack's stubs.

use sandtest_spec::Loader;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use crate::call::Call;
use crate::failure::Result;

/// The file name that messages use for stubs that were given as text.
const INLINE_FILE: &str = "inline.stubs.yaml";

#[derive(Deserialize, JsonSchema)]
pub(super) struct StubArgs {
    /// A list of stubs; `[]` for none. Example: `[{name: pay, request: POST https://pay.example/charges,
    /// respond: {status: 201, json: {id: 1}}}, {name: model, llm: {text: Hello}}]`
    yaml: String,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn set(call: Call, StubArgs { yaml, target }: StubArgs) -> Result<Value> {
    let connected = target.connect(&call).await?;
    let (record, variables) = (connected.record, connected.stack.info().variables.clone());
    let stubs = call.blocking(move |call| {
        let (settings, config) = (&call.settings, &record.plan.config);
        let inline = config.dir.join(INLINE_FILE);
        let loader = Loader::new(&config.dir, |path| settings.open(path)).with_text(&inline, &yaml);
        let (added, mut configured) = (loader.stubs(&inline, config)?, settings.configured_stubs(config)?);
        configured.retain(|old| added.iter().all(|new| new.name != old.name));
        Ok((settings.admit_stubs(&added, &variables)?, settings.admit_stubs(&configured, &variables)?))
    });
    let (added, configured) = stubs.await?;
    let names: Vec<_> = added.iter().chain(&configured).map(|stub| stub.name.clone()).collect();
    connected.stack.set_added_stubs(added).await?;
    Ok(json!({ "stubs": names }))
}
