//! Whether the app uses the stack's database, and the test steps that show it.

use sandtest_runner::{FileAccess, SingleStep};
use sandtest_spec::Config;
use sandtest_spec::config::SqlSource;
use sandtest_stack::{Cursors, Result, Stack, TraceQuery};

use super::Findings;
use crate::first_tests::{Step, checks, step_yaml};

/// The checks that pass on the running stack.
#[derive(Clone, Debug, Default)]
pub(crate) struct Checks {
    pub has_tables: bool,
    pub is_connected: bool,
}

impl Checks {
    pub(super) async fn run(stack: &Stack, config: &Config) -> Result<Self> {
        let passes = async |step: Option<Step>| -> Result<bool> {
            let Some(step) = step else { return Ok(false) };
            let step =
                SingleStep::read(&step_yaml(&step, ""), &config.dir, stack, config, &FileAccess::default())
                    .await?;
            Ok(step.run(stack).await.is_ok_and(|outcome| outcome.problems.is_empty()))
        };
        Ok(Self {
            has_tables: passes(checks::tables(config)).await?,
            is_connected: passes(checks::connection(config)).await?,
        })
    }
}

/// The best sign that the app has reached its database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The app itself has connected.
    App,
    /// Its own migration tool has made tables, with the app's settings.
    Migrations,
    Unreached,
}

impl Reach {
    /// It is `None` if the stack has no database.
    pub(super) async fn find(
        stack: &Stack,
        config: &Config,
        findings: &Findings,
        start: Cursors,
    ) -> Result<Option<Self>> {
        let Some(database) =
            config.resources().find(|it| ["postgres", "mysql", "mongodb"].contains(&it.name))
        else {
            return Ok(None);
        };
        let operations = stack.trace(TraceQuery::since(start)).await?.operations;
        let has_asked = stack.tally().await?.is_ok_and(|tally| tally.entries > 0)
            || operations.iter().any(|operation| operation.server == database.title);
        let has_tool = database.migrations.iter().any(|item| matches!(item, SqlSource::Command(_)));
        Ok(Some(if has_asked || findings.checks.is_connected {
            Self::App
        } else if has_tool && findings.checks.has_tables {
            Self::Migrations
        } else {
            Self::Unreached
        }))
    }
}
