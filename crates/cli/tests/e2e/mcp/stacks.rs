//! The stack tools, and the skill that teaches them.

use serde_json::{Value, json};

use super::client::{Client, mentions};
use crate::support::{Project, Tester};

const SKILL_FILES: [&str; 2] =
    [".claude/skills/sandbox-tester/SKILL.md", ".agents/skills/sandbox-tester/SKILL.md"];

#[test]
fn every_call_that_the_skill_shows_works_on_the_example() {
    let project = Project::example(Tester::Caller, "notes");
    let printed = project.sandtest(&["skill", "install"]).succeeds().stdout;
    // The server is started just as the printed registration says.
    let registration = printed.lines().find(|line| line.starts_with('{')).unwrap();
    let server = &serde_json::from_str::<Value>(registration).unwrap()["mcpServers"]["sandtest"];
    let arguments = server["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
    let mut server = project.program(server["command"].as_str().unwrap());
    // Set-up installs packages, and the machine's mirror of them may have a private address.
    let mut client = Client::of(server.args(arguments).env("SANDTEST_MCP_PRIVATE_NETWORK", "1"));

    let skill = project.read(SKILL_FILES[0]);
    let blocks = skill.split("```mcp\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut results = Vec::new();
    for (tool, arguments) in blocks.flat_map(str::lines).map(|line| line.split_once(' ').unwrap()) {
        let data = client.ok(tool, serde_json::from_str(arguments).unwrap());
        if tool == "stack_reset" {
            results.push(
                client.ok("stack_sql", json!({ "sql": "select title from notes order by id" }))["rows"]
                    .take(),
            );
        } else {
            results.push(data);
        }
    }
    let [
        all,
        inline,
        up,
        posted,
        row,
        counted,
        log,
        kept,
        stubs,
        summary,
        _saved,
        at_snapshot,
        at_start,
        fresh,
        down,
    ] = results.try_into().unwrap();
    assert!(all["verdict"] == "passed" && all["passed"].as_u64() > Some(1), "{all:#}");
    assert!(inline["verdict"] == "passed" && inline["passed"] == 1, "{inline:#}");
    assert_eq!((&up["state"], &up["services"]), (&json!("created"), &json!({ "api": 8080 })));
    assert_eq!((&posted["status"], &posted["json"]["title"]), (&json!(201), &json!("Cards")));
    mentions(&posted["trace"]["logs"], "POST /notes");
    let (insert, inserted) = (&posted["trace"]["sql"][1], &posted["trace"]["rows"][0]);
    assert_eq!((&insert["params"][1], &posted["trace"]["queries"]), (&json!("Cards"), &json!(2)));
    assert_eq!(Vec::from_iter(insert.as_object().unwrap().keys()), ["sql", "params", "times", "duration_ms"]);
    assert_eq!([&inserted["change"], &inserted["rows"][0]["values"]["title"]], ["inserted", "Cards"]);
    assert_eq!(row["rows"], json!([{ "id": posted["json"]["id"], "title": "Cards" }]));
    assert_eq!((&counted["passed"], &counted["observed"]["items"]), (&json!(true), &json!([{ "count": 2 }])));
    mentions(&log["lines"], "201 Created");
    mentions(&up["project"]["auth"], "Bearer ada-key");
    mentions(&up["project"]["routes"], "POST /notes");
    mentions(&up["project"]["tables"], "users on delete cascade");
    assert!(up.to_string().len() < 4000, "{up}");
    let repeated = client.ok("stack_test", json!({ "filters": [kept["saved"]["at"]] }));
    assert!(repeated["verdict"] == "passed" && repeated["passed"] == 1, "{repeated:#}");
    assert_eq!(stubs["stubs"], json!(["model"]));
    let last = summary["events"].as_array().unwrap().last().unwrap();
    assert_eq!(*last, json!({ "event": "done", "json": { "summary": "A short summary." } }));
    mentions(&summary["trace"]["calls"], "api.openai.com");
    assert_eq!(at_snapshot, json!([{ "title": "Engine" }, { "title": "Cards" }]));
    assert_eq!(at_start, json!([{ "title": "Engine" }]));
    assert_eq!((&fresh["state"], &down["removed"]), (&json!("created"), &json!(true)));
}

#[test]
fn a_step_runs_on_the_stack_and_reads_no_file_outside_the_allowed_folders() {
    let project = Project::new(&[("sandtest.toml", "[valkey]\n[s3]")]);
    let mut client = Client::new(&project);
    client.ok("stack_up", json!({}));
    let set = client.ok("stack_step", json!({ "yaml": "run: valkey-cli set a 1" }));
    assert_eq!(
        set["trace"]["operations"],
        json!([{ "server": "Valkey", "text": "SET a 1", "outcome": "OK", "times": 1 }])
    );
    let got = client.ok("stack_step", json!({ "yaml": "{ valkey: [GET, a], expect: { json: null } }" }));
    assert_eq!(
        (&got["passed"], &got["observed"]),
        (&json!(false), &json!({ "kind": "reply", "value": "1" }))
    );
    let secret = project.beside("secret");
    std::fs::write(&secret, "").unwrap();
    client.refused(
        "stack_step",
        json!({ "yaml": json!({ "s3": "b/k", "file": secret }).to_string() }),
        "outside",
    );

    project.write("sandtest.toml", format!("services.a.image = '{}'", secret.display()));
    client.refused("stack_up", json!({}), "outside the allowlist");
}

#[test]
fn installing_the_skill_serves_both_clients_and_loses_no_edit() {
    let project = Project::new(&[]);
    let printed = project.sandtest(&["skill", "install"]).succeeds().stdout;
    let codex: toml::Table = printed[printed.find("[mcp_servers").unwrap()..].parse().unwrap();
    assert_eq!(codex["mcp_servers"]["sandtest"]["args"][0].as_str(), Some("mcp"));
    let skill = project.read(SKILL_FILES[1]);
    assert!(skill.starts_with("---\nname: sandbox-tester\ndescription: "));

    project.sandtest(&["skill", "install"]).succeeds();
    project.write(SKILL_FILES[1], "mine");
    project.sandtest(&["skill", "install"]).exits(2).says("--force");
    assert_eq!(project.read(SKILL_FILES[1]), "mine");
    project.sandtest(&["skill", "install", "--force"]).succeeds();
    assert_eq!(SKILL_FILES.map(|file| project.read(file)), [skill.as_str(); 2]);
}

const FILES: &str = "[services.web]\nrun = 'exec python3 -Eu -m http.server 8080'\nport = 8080\n";

#[test]
fn a_run_that_did_not_pass_never_looks_as_if_it_had() {
    let wrong = |number| {
        format!("- {{name: wrong {number}, steps: [{{request: GET /missing, expect: {{status: 200}}}}]}}\n")
    };
    let tests = format!(
        "tests:\n{}- {{name: right, steps: [{{request: GET /}}]}}\n",
        (1..=4).map(wrong).collect::<String>()
    );
    let home = Project::new(&[("sandtest.toml", FILES), ("tests/a.sandtest.yaml", &tests)]).with_own_home();
    let mut client = Client::new(&home);

    let envelope = client.call("stack_test", json!({}));
    let data = &envelope["data"];
    assert_eq!(
        (&data["verdict"], &data["passed"], &data["failed"]),
        (&json!("failed"), &json!(1), &json!(4))
    );
    mentions(&data["failures"][0]["report"], "GET /missing HTTP/1.1");
    assert_eq!(data["failures"][3], json!({ "test": "wrong 4", "at": "tests/a.sandtest.yaml:5" }));
    mentions(&envelope["warnings"], "pass its `at` in `filters`");
    let one =
        client.ok("stack_test", json!({ "filters": [data["failures"][3]["at"], "right"], "failFast": true }));
    mentions(&one["failures"][0]["report"], "404");
    assert_eq!(one["notRun"], 1);

    let spread = json!({ "filters": ["right"], "jobs": 2, "repeat": 3, "shuffle": 1 });
    assert_eq!(client.ok("stack_test", spread)["passed"], 3);
    client.refused("stack_test", json!({ "jobs": 500 }), "`jobs` must be at most 8");
    client.refused("stack_test", json!({ "repeat": 500 }), "`repeat` must be at most 100");
    client.refused("stack_test", json!({ "filters": ["typo"] }), "no test matches");
    client.refused("stack_test", json!({ "yaml": "tests: [{name: t, step: []}]" }), "inline.sandtest.yaml:1");
    client.refused(
        "stack_test",
        json!({ "yaml": "tests: [{name: t, skip: later, steps: [{run: x}]}]" }),
        "skipped",
    );
    home.write("sandtest.toml", "[services.web]\nrun = 'echo no luck; exit 3'\nport = 8080");
    assert_eq!(client.refused("stack_test", json!({}), "no luck")["details"]["verdict"], "broken");
    assert_eq!(client.ok("sandbox_list", json!({})), json!([]));
}

#[test]
fn a_running_stack_follows_edits_and_says_what_it_cut() {
    let home = Project::new(&[("sandtest.toml", FILES), ("page.txt", "before")]).with_own_home();
    let mut client = Client::new(&home);
    client.refused("stack_request", json!({ "path": "/" }), "stack_up");
    let name = client.ok("stack_up", json!({}))["name"].take();
    home.write("page.txt", "after");
    assert_eq!(client.ok("stack_up", json!({}))["state"], "restarted");
    let cut = client.call("stack_request", json!({ "path": "/page.txt", "maxBytes": 3 }));
    assert_eq!((&cut["data"]["body"], &cut["truncated"][0]["totalBytes"]), (&json!("aft"), &json!(5)));
    mentions(&cut["warnings"], "`maxBytes`");

    let since = client.ok("stack_logs", json!({}))["next"].take();
    client.ok("stack_request", json!({ "path": "/page.txt?seen" }));
    home.write("page.txt", "on disk");
    let yaml = "tests: [{name: t, steps: [{request: GET /page.txt, expect: {body: on disk}}]}]";
    assert_eq!(client.ok("stack_test", json!({ "name": name, "yaml": yaml }))["verdict"], "passed");
    let [line]: [Value; 1] =
        serde_json::from_value(client.ok("stack_logs", json!({ "since": since }))["lines"].take()).unwrap();
    mentions(&line, "?seen");
    mentions(&client.call("stack_reset", json!({}))["warnings"], "no database");
    client.refused("stack_request", json!({ "path": "http://localhost:1/" }), "nothing listens there");

    home.write("sandtest.toml", FILES.replace("8080", "9090"));
    assert_eq!(client.ok("stack_up", json!({}))["services"]["web"], 9090);
    client.ok("sandbox_create", json!({ "name": "other" }));
    client.refused("stack_up", json!({ "name": "other", "fresh": true }), "not this project's");
}

#[test]
fn tests_by_name_get_the_added_stubs_and_leave_the_stack_alone() {
    let home = Project::new(&[("sandtest.toml", "")]).with_own_home();
    let mut client = Client::new(&home);
    let name = client.ok("stack_up", json!({}))["name"].as_str().unwrap().to_owned();
    let stub = "[{ name: a, request: GET http://a.example/, respond: { body: stubbed } }]";
    client.ok("stack_stubs", json!({ "yaml": stub }));
    client.sh(&name, "echo mine > /tmp/file");
    let step = json!({ "run": "echo test > /tmp/file; curl -s http://a.example/", "expect": { "stdout": "stubbed" } });
    let yaml = json!({ "tests": [{ "name": "t", "steps": [step] }] }).to_string();
    assert_eq!(client.ok("stack_test", json!({ "name": name, "yaml": yaml }))["verdict"], "passed");
    assert_eq!(client.sh(&name, "cat /tmp/file"), "mine\n");
}

#[test]
fn tests_refuse_the_name_of_another_projects_stack() {
    let home = Project::new(&[("sandtest.toml", ""), ("other/sandtest.toml", "")]).with_own_home();
    let mut client = Client::new(&home);
    client.ok("stack_up", json!({ "name": "dev", "dir": "other" }));
    let yaml = "tests: [{ name: t, steps: [run: 'true'] }]";
    client.refused("stack_test", json!({ "name": "dev", "dir": ".", "yaml": yaml }), "not this project's");
    assert_eq!(client.ok("stack_test", json!({ "name": "dev", "yaml": yaml }))["verdict"], "passed");
}

#[test]
fn sql_says_what_it_cut_and_why_it_failed() {
    let project = Project::new(&[("sandtest.toml", "[postgres]")]);
    let mut client = Client::new(&project);
    client.ok("stack_up", json!({}));
    let many = client.call("stack_sql", json!({ "sql": "select generate_series(1, 99) as n", "maxRows": 1 }));
    assert_eq!(many["data"], json!({ "rows": [{ "n": 1 }], "count": 99 }));
    mentions(&many["warnings"], "`maxRows`");
    let wide =
        client.call("stack_sql", json!({ "sql": "select repeat('x', 20000) from generate_series(1, 3)" }));
    mentions(&wide["warnings"], "only 1 of 3 rows");
    assert_eq!(
        client.refused("stack_sql", json!({ "sql": "select 1 / 0" }), "zero")["details"]["sqlstate"],
        "22012"
    );
    let exact = r#"{"sql": "select $1::numeric::text as n, current_user::text", "params": [0.10000000000000000001], "role": "pg_monitor"}"#;
    let row = json!([{ "n": "0.10000000000000000001", "current_user": "pg_monitor" }]);
    assert_eq!(client.ok("stack_sql", serde_json::from_str(exact).unwrap())["rows"], row);
}

#[test]
fn a_test_is_saved_only_in_the_allowed_folders() {
    let project =
        Project::new(&[("sandtest.toml", "services.web = { run = 'python3 -m http.server 80', port = 80 }")]);
    let mut client = Client::new(&project);
    client.ok("stack_up", json!({}));
    let outside = project.beside("a.sandtest.yaml");
    client.refused("stack_request", json!({ "path": "/", "save": outside }), "outside the allowlist");
    client.refused("stack_request", json!({ "path": "/", "save": "sandtest.toml" }), "is no test file");
    assert!(!outside.exists());
}

#[test]
fn with_only_the_variables_that_codex_passes_the_server_has_the_users_stack() {
    let project = Project::new(&[("sandtest.toml", "[services.idle]\nrun = 'echo awake; sleep 600'")]);
    let printed = project.sandtest(&["skill", "install"]).succeeds().says("trusted the project").stdout;
    let table: toml::Table = printed[printed.find("# Codex").unwrap()..].parse().unwrap();
    let names = table["mcp_servers"]["sandtest"]["env_vars"].as_array().unwrap();
    let names = Vec::from_iter(names.iter().map(|name| name.as_str().unwrap()));
    assert!(["https_proxy", "NO_PROXY", "PIP_INDEX_URL"].iter().all(|name| names.contains(name)));

    let mut server = project.command(&["mcp", "--tools", "stack"]);
    let value = |name: &str| match server.get_envs().find(|(set, _)| *set == name) {
        Some((_, value)) => value.map(ToOwned::to_owned),
        None => std::env::var_os(name),
    };
    let passed = Vec::from_iter(names.iter().filter_map(|name| Some((name, value(name)?))));
    server.env_clear().envs(passed).env("HOME", project.beside("home")).env("PATH", "/usr/bin:/bin");
    Client::of(&mut server).ok("stack_up", json!({}));
    project.sandtest(&["exec", "--", "echo", "found"]).prints("found\n");
}
