//! The tools for testing a project. Their listing must stay under 8 kB.

mod database;
mod lifecycle;
mod logs;
mod request;
mod step;
mod stubs;
mod test;

use std::path::Path;

use sandtest_spec::config::FILE_NAME;
use sandtest_stack::{Name, Plan};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::call::Call;
use crate::connections::Connected;
use crate::failure::Result;
use crate::tool::Effect::{Changes, Reads};
use crate::tool::Tool;

pub(crate) fn tools() -> Vec<Tool> {
    let tools = [
        Tool::new(
            "stack_test",
            Changes,
            test::run,
            "Run the project's API tests in one call: starts a throwaway sandbox from sandtest.toml (set-up, \
             databases, migrations, services) on the current files, runs the tests and removes it. Only \
             verdict `passed` is a pass. Each failure has its step, the response, logs and outbound calls.",
        ),
        Tool::new(
            "stack_up",
            Changes,
            lifecycle::up,
            "Start the project's stack from sandtest.toml for the other stack tools, and describe its routes, auth and tables. If it is \
             running, restart its services on the current files and keep the database. Call it after each edit.",
        ),
        Tool::new(
            "stack_request",
            Changes,
            request::send,
            "Send one HTTP request to the running stack. Returns the response (for SSE, its events) and the \
             trace: log lines, SQL, changed rows, outbound calls and mail. Follows no redirects.",
        ),
        Tool::new(
            "stack_sql",
            Changes,
            database::sql,
            "Run SQL on the running stack's database and commit. One statement returns its rows as JSON.",
        ),
        Tool::new(
            "stack_step",
            Changes,
            step::run,
            "Run one test step on the running stack: `valkey: [GET, key]`, `mongodb: {find: users}`, \
             `s3: bucket/key`, `{sql: …, on: mysql}` or any other.",
        ),
        Tool::new(
            "stack_reset",
            Changes,
            database::reset,
            "Put the running stack's database back to its seeded state, or to a snapshot.",
        ),
        Tool::new(
            "stack_snapshot",
            Changes,
            database::snapshot,
            "Save the running stack's database under a name, for stack_reset.",
        ),
        Tool::new(
            "stack_logs",
            Reads,
            logs::read,
            "Read the last lines from the stack's services, databases and outbound calls.",
        ),
        Tool::new(
            "stack_stubs",
            Changes,
            stubs::set,
            "Set responses for the app's outbound HTTP(S) calls. Replaces the stubs of an earlier call; those \
             of sandtest.toml stay.",
        ),
        Tool::new("stack_down", Changes, lifecycle::down, "Remove the running stack with its database."),
    ];
    tools.map(Tool::structured).into()
}

#[derive(Deserialize, JsonSchema)]
struct Target {
    /// Which stack. Default: the project's own
    name: Option<String>,
}

impl Target {
    fn name(&self, call: &Call) -> Result<Name> {
        Ok(self.name.as_deref().map_or_else(|| Name::for_project(&call.settings.cwd), Name::new)?)
    }

    async fn connect(&self, call: &Call) -> Result<Connected> {
        call.connect(&self.name(call)?).await
    }
}

/// Loads the plan of the project in `dir` or above, and applies the server's policy to it.
async fn project(call: &Call, dir: Option<&str>) -> Result<Plan> {
    let dir = call.settings.cwd.join(dir.unwrap_or("."));
    let read = call.blocking(move |call| {
        let dir = call.settings.host_path(dir)?;
        // Check the file's path before parsing it, because a parse error would reveal some of its contents.
        let file = |dir: &Path| Some(dir.join(FILE_NAME)).filter(|file| file.symlink_metadata().is_ok());
        if let Some(file) = dir.ancestors().find_map(file) {
            call.settings.host_path(file)?;
        }
        Ok(Plan::require(&dir)?)
    });
    call.confine(read.await?).await
}
