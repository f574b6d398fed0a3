//! Tools that are compatible with microsandbox's MCP server. They accept the arguments of both generations of
//! that server, and reply in the format of the second.

mod background;
mod command;
mod content;
mod copies;
mod create;
mod files;
mod images;
mod lifecycle;
mod logs;
mod metrics;
mod monitor;
mod runtime;
mod selector;
mod snapshots;
mod volumes;

use sandtest_stack::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::tool::Tool;

type Labels = std::collections::BTreeMap<String, String>;

pub(crate) fn tools() -> Vec<Tool> {
    let groups = [
        create::tools,
        lifecycle::tools,
        command::tools,
        background::tools,
        files::tools,
        copies::tools,
        logs::tools,
        metrics::tools,
        runtime::tools,
        volumes::tools,
        snapshots::tools,
        images::tools,
    ];
    groups.iter().flat_map(|tools| tools()).collect()
}

#[derive(Deserialize, JsonSchema)]
struct NameArg {
    name: String,
}

impl NameArg {
    fn parse(&self) -> Result<Name> {
        Ok(Name::new(&self.name)?)
    }
}

/// Merges a single name and a list of names, sorted and without duplicates.
fn all_names(one: Option<&String>, more: &[String]) -> Result<Vec<Name>> {
    let mut names = one.into_iter().chain(more).map(|name| Name::new(name)).collect::<Result<Vec<_>, _>>()?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

/// Removes each of `names`, but only if all of them exist. `argument` is the name of the tool's argument.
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

fn time(time: std::time::SystemTime) -> Option<jiff::Timestamp> {
    time.try_into().ok()
}
