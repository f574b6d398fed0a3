//! Reading a stack's log.

use sandtest_stack::{LogCursor, LogQuery, Record};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use crate::call::Call;
use crate::failure::Result;

const LINE_BYTES: usize = 2000;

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

pub(super) async fn read(call: Call, LogArgs { source, tail, since, target }: LogArgs) -> Result<Value> {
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
