//! Choosing sandboxes by name, label and status.

use sandtest_stack::{Ending, Record, Status};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Labels, all_names};
use crate::call::Call;
use crate::failure::{Failure, Result};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Selector {
    name: Option<String>,
    #[serde(default)]
    names: Vec<String>,
    #[serde(default)]
    labels: Labels,
    pub status: Option<StatusFilter>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum StatusFilter {
    Running,
    Stopped,
    Crashed,
    Draining,
    All,
}

impl Selector {
    /// Whether the selector has a name or a label.
    pub fn is_specific(&self) -> bool {
        self.name.is_some() || !self.names.is_empty() || !self.labels.is_empty()
    }

    /// The sandboxes that have one of the names or all of the labels, and the status.
    pub fn matching(&self, call: &Call) -> Result<Vec<Record>> {
        let names = all_names(self.name.as_ref(), &self.names)?;
        let is_labelled = |record: &Record| {
            let has = |(key, value)| record.plan.options.labels.get(key) == Some(value);
            !self.labels.is_empty() && self.labels.iter().all(has)
        };
        let has_status = |record: &Record| match self.status.unwrap_or(StatusFilter::All) {
            StatusFilter::All => true,
            StatusFilter::Running => status(record) == "running",
            StatusFilter::Stopped => status(record) == "stopped",
            StatusFilter::Crashed => status(record) == "crashed",
            StatusFilter::Draining => false,
        };
        Ok(call
            .records()?
            .into_iter()
            .filter(|record| !self.is_specific() || names.contains(&record.name) || is_labelled(record))
            .filter(has_status)
            .collect())
    }

    /// Like [`Self::matching`], for tools that act on sandboxes: the selector must not be empty, and every
    /// name must exist.
    pub fn targets(&self, call: &Call) -> Result<Vec<Record>> {
        if !self.is_specific() && self.status.is_none() {
            return Err(Failure::invalid("give `name`, `names`, `labels` or `status`"));
        }
        for name in all_names(self.name.as_ref(), &self.names)? {
            Record::get(&call.store, &name)?;
        }
        self.matching(call)
    }
}

/// A sandbox's status in microsandbox's words.
pub(super) fn status(record: &Record) -> &'static str {
    match (record.status, record.ending) {
        (Status::Starting, _) => "starting",
        (Status::Running, _) => "running",
        (Status::Stopped, Some(Ending::Crashed)) => "crashed",
        (Status::Stopped, _) => "stopped",
    }
}
