//! What the stack says, and what the world says to it: logs and stubs.

use sandtest_spec::Loader;
use sandtest_stack::{LogCursor, LogQuery, Record};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use crate::call::Call;
use crate::failure::Result;

const LINE_BYTES: usize = 2000;
/// What messages call stubs that were given as text.
const INLINE_FILE: &str = "inline.stubs.yaml";

#[derive(Deserialize, JsonSchema)]
pub(super) struct LogArgs {
    /// A service, a table such as `postgres`, or `network`. Default: all
    source: Option<String>,
    /// How many lines. Default 50
    #[schemars(range(min = 1, max = 2000))]
    tail: Option<usize>,
    /// The `next` of an earlier call, to get only newer lines
    #[serde(default)]
    since: u64,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn logs(call: Call, LogArgs { source, tail, since, target }: LogArgs) -> Result<Value> {
    let query = LogQuery { since: LogCursor(since), source, tail: tail.or(Some(50)), wait: None };
    let page = call.read_log(Record::get(&call.store, &target.name(&call)?)?, query).await?;
    if page.omitted > 0 {
        call.warn(format!("{} earlier lines are left out; raise `tail` for more", page.omitted));
    }
    let lines = page.lines.iter().enumerate().map(|(index, line)| {
        format!("{} | {}", line.source, call.cut(&format!("lines[{index}]"), &line.text, LINE_BYTES))
    });
    Ok(json!({ "lines": lines.collect::<Vec<_>>(), "next": page.next }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct StubArgs {
    /// A list of stubs; `[]` for none. Example: `[{name: pay, request: POST https://pay.example/charges,
    /// respond: {status: 201, json: {id: 1}}}, {name: model, llm: {text: Hello}}]`
    yaml: String,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn stubs(call: Call, StubArgs { yaml, target }: StubArgs) -> Result<Value> {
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
