//! Suites and OpenAPI through `stack_test`.

use serde_json::json;

use super::client::{Client, mentions};
use crate::support::{Project, Tester, repository};

const CONFIG: &str = r#"
services.api = { run = ["python3", "app.py"], port = 8080 }
tests.openapi = "openapi.json"
suites.other = { run = "echo '<testsuite><testcase name=\"a\"><error>oh</error></testcase></testsuite>' > o.xml", junit = "o.xml" }
"#;

#[test]
fn an_agent_is_told_of_failed_cases_and_untouched_operations_and_gains_no_access_by_them() {
    let project = Project::copy(Tester::Caller, &repository().join("crates/cli/tests/fixtures/suites"));
    project.write("sandtest.toml", CONFIG);
    project.write("tests/a.sandtest.yaml", "tests: [{ name: ours, steps: [{ request: GET /other }] }]");
    let mut client = Client::new(&project);

    let run = client.ok("stack_test", json!({}));
    let untouched = ["GET /items", "GET /count"];
    let coverage =
        json!({ "operations": 2, "touched": 0, "untouched": untouched, "undocumented": ["GET /other"] });
    assert_eq!((&run["openapi"], &run["failures"][0]["suite"]), (&coverage, &json!("other")));
    let again = client.ok("stack_test", json!({ "filters": [run["failures"][0]["at"]] }));
    assert_eq!((&again["passed"], again.get("openapi")), (&json!(0), None));
    mentions(&again["failures"][0]["report"], "error: oh");

    project.write("sandtest.toml", "suites.nosy = { run = 'env', env.A = '${host:HOME}' }");
    client.refused("stack_test", json!({}), "SANDTEST_MCP_HOST_VARIABLES");
    std::fs::copy(project.path().join("openapi.json"), project.beside("outside.json")).unwrap();
    project.write("sandtest.toml", CONFIG.replace("openapi.json", "../outside.json"));
    client.refused("stack_test", json!({}), "outside the allowlist");
}
