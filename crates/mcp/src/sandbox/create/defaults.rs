//! Defaults for a sandbox's commands that its plan has no fields for.

use sandtest_stack::Plan;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::sandbox::Labels;
use crate::sandbox::command::Rlimit;

/// The label that stores the defaults, so that later servers find them. The number is the format's version.
const LABEL: &str = "sandtest.mcp.defaults.1";

#[derive(Default, Deserialize, Serialize)]
pub(in crate::sandbox) struct Defaults {
    pub shell: Option<String>,
    pub rlimits: Vec<Rlimit>,
    /// A folder to put first on `PATH`.
    pub scripts_folder: Option<String>,
}

impl Defaults {
    pub fn of(plan: &Plan) -> Result<Self> {
        match plan.options.labels.get(LABEL) {
            Some(json) => Ok(serde_json::from_str(json)?),
            None => Ok(Self::default()),
        }
    }

    pub fn store_in(&self, plan: &mut Plan) -> Result<()> {
        match plan.options.labels.insert(LABEL.to_owned(), serde_json::to_string(self)?) {
            Some(_) => Err(Failure::invalid(format!("the label `{LABEL}` is sandtest's own"))),
            None => Ok(()),
        }
    }

    /// The labels that the agent set.
    pub fn other_labels(plan: &Plan) -> Labels {
        let mut labels = plan.options.labels.clone();
        labels.remove(LABEL);
        labels
    }
}
