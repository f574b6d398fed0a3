//! The protocol's official clients, which run with no way out.

use super::{STAND_IN, pull_stand_in};
use crate::support::{Project, Run, Tester, repository, tools};

const TYPESCRIPT_CLIENT: [&str; 14] = [
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/core@2.6.0",
    "@opentelemetry/api@1.9.1",
    "cross-spawn@7.1.2",
    "eventsource-parser@3.1.1",
    "eventsource@3.0.7",
    "isexe@2.0.0",
    "jose@6.3.1",
    "path-key@3.1.1",
    "pkce-challenge@5.0.2",
    "shebang-command@2.0.0",
    "shebang-regex@3.0.0",
    "which@2.0.2",
    "zod@4.6.7",
];

#[test]
fn the_acceptance_suite_passes() {
    let project = Project::new(&[]);
    pull_stand_in(&project);
    let mut suite = project.offline(tools::python("tests/acceptance/mcp/requirements.txt"));
    suite.arg(repository().join("tests/acceptance/mcp/mcp_acceptance.py"));
    suite.args(["--image", STAND_IN, "--"]).arg(Tester::Caller.binary(project.path())).arg("mcp");
    suite.run().succeeds().says("35 passed, 0 failed");
}

#[test]
fn the_typescript_client_lists_and_calls_tools() {
    let home = Project::new(&[("sandtest.toml", "")]).with_own_home();
    let mut client = home.offline("node");
    client.arg(repository().join("tests/acceptance/mcp/client.mjs"));
    client.arg(tools::node_modules(&TYPESCRIPT_CLIENT)).arg(Tester::Caller.binary(home.path()));
    client.run().prints("2025-11-25\n2026-07-28\n");
}
