//! microsandbox's tools. They take the arguments of both its generations and answer as the second does.

mod command;
mod content;
mod copies;
mod create;
mod files;
mod follower;
mod images;
mod life;
mod logs;
mod metrics;
mod runtime;
mod selector;
mod session;
mod snapshots;
mod transcript;
mod volumes;

use sandtest_stack::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use self::session::Sessions;
use crate::failure::{Failure, Result};
use crate::tool::Tool;

type Labels = std::collections::BTreeMap<String, String>;

pub(crate) fn tools() -> Vec<Tool> {
    let groups = [
        create::tools,
        life::tools,
        command::tools,
        session::tools,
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
struct Named {
    name: String,
}

impl Named {
    fn parse(&self) -> Result<Name> {
        Ok(Name::new(&self.name)?)
    }
}

/// Names that came alone, as a list, or both ways.
fn all_names(one: Option<&String>, more: &[String]) -> Result<Vec<Name>> {
    let mut names = one.into_iter().chain(more).map(|name| Name::new(name)).collect::<Result<Vec<_>, _>>()?;
    names.sort_unstable();
    names.dedup();
    Ok(names)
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

fn time(time: std::time::SystemTime) -> Option<jiff::Timestamp> {
    time.try_into().ok()
}
