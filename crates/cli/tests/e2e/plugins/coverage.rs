//! `collect` and `--artifacts`, and the options of `test` that are for debugging.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::{fixture, node, pytest};
use crate::support::{Project, Run, Tester, wait_for};

fn tests(paths: &[&str]) -> String {
    let tests = paths.iter().map(|path| format!("- {{ name: {path}, steps: [request: GET /{path}] }}\n"));
    format!("tests:\n{}", tests.collect::<String>())
}

#[test]
fn every_stacks_files_are_collected_and_no_earlier_runs() {
    let config = r#"
        [services.writer]
        run = "trap 'sleep 0.2; mkdir -p out/deep; cat /tmp/word > out/deep/a.txt; exit' TERM; echo up; sleep 999 & wait"
        ready = { log = "up" }
        collect = ["out", "*.none"]
    "#;
    let test = |word| format!("- {{ name: {word}, steps: [run: echo {word} > /tmp/word] }}\n");
    let tests = format!("tests:\n{}", ["one", "two", "three"].map(test).concat());
    for tester in Tester::both() {
        let project = Project::of(tester, &[("sandtest.toml", config), ("tests/a.sandtest.yaml", &tests)]);
        let words = || {
            let files = fs::read_dir(project.path().join("kept/writer/out/deep")).unwrap();
            let mut words: Vec<_> =
                files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
            words.retain(|word| !word.is_empty());
            words.sort();
            words.concat()
        };
        project.sandtest(&["test", "--artifacts", "kept"]).succeeds();
        assert_eq!(words(), "one\nthree\ntwo\n");
        project.sandtest(&["test", "--artifacts", "kept", "two"]).succeeds();
        assert_eq!(words(), "two\n");

        project.write("mine/writer/notes.txt", "precious");
        project
            .sandtest(&["test", "--artifacts", "mine"])
            .exits(2)
            .says("files that sandtest did not put there");
        assert_eq!(project.read("mine/writer/notes.txt"), "precious");
        project.edit("sandtest.toml", r#""out", "#, "");
        project
            .sandtest(&["test", "--artifacts", "kept"])
            .succeeds()
            .says("`writer` wrote nothing for `collect`");
        project.edit("sandtest.toml", r#"collect = ["*.none"]"#, "");
        project.sandtest(&["test", "--artifacts", "kept"]).exits(2).says("has nothing to copy");
    }
}

#[test]
#[ignore = "tier: plugins"]
fn coverage_py_merges_the_lines_of_every_stack() {
    let (project, python) = (pytest::project(Tester::Caller, "[tests]\nsnapshot = true"), "venv/bin/python");
    project.edit(
        "sandtest.toml",
        r#""exec python3 app.py""#,
        &format!("'exec {python} -m coverage run app.py'\ncollect = '.coverage.*'"),
    );
    project.write(".coveragerc", "[run]\nparallel = true\nsigterm = true\n");
    project.write("tests/a.sandtest.yaml", tests(&["visit", "mail", "token"]));
    project.sandtest(&["test", "--artifacts", "artifacts"]).succeeds();
    let report = project
        .shell(&format!("{python} -m coverage combine -q artifacts/api && {python} -m coverage report -m"));
    // Only the body of `pay` and the crash are left.
    let report = report.succeeds().stdout;
    assert!(
        report.lines().any(|line| line.starts_with("app.py") && line.ends_with(" 22-27, 48")),
        "{report}"
    );
}

#[test]
#[ignore = "tier: plugins"]
fn c8_merges_the_lines_of_every_stack() {
    let project = node::project("");
    let config = r#"
        [services.api]
        run = ["node", "--import", "data:text/javascript,process.on('SIGTERM', () => process.exit())", "server.cjs"]
        port = 8080
        env = { NODE_V8_COVERAGE = "/tmp/coverage" }
        collect = "/tmp/coverage/*"
    "#;
    project.write("sandtest.toml", config);
    let branch = |name| format!("if (request.url == '/{name}') {{\nresponse.end();\n}}\n");
    let branches = ["a", "b", "c"].map(branch).concat();
    project.write(
        "server.cjs",
        format!("require('http').createServer((request, response) => {{\n{branches}}}).listen(8080);\n"),
    );
    project.write("tests/a.sandtest.yaml", tests(&["a", "c"]));
    project.sandtest(&["test", "--artifacts", "artifacts"]).succeeds();
    let report =
        project.shell("node_modules/.bin/c8 report --temp-directory artifacts/api").succeeds().stdout;
    assert!(
        report.lines().any(|line| line.contains("server.cjs") && line.trim_end().ends_with("| 6-7")),
        "{report}"
    );
}

#[test]
fn a_debugger_can_reach_a_service_and_keep_a_step_waiting() {
    let project = fixture(Tester::Caller, "");
    let step =
        r#"{ run: 'test "$MODE" = debug && until [ -s /tmp/visits ]; do sleep 0.05; done', timeout: 1ms }"#;
    project.write("tests/a.sandtest.yaml", format!("tests: [{{ name: a, steps: [{step}] }}]"));
    project
        .sandtest(&["test", "--env", "MODE=other", "--timeout", "1m"])
        .exits(1)
        .says("--timeout 1m --env 'MODE=other'");

    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let publish = format!("{port}:8080");
    let run =
        project.command(&["test", "--env", "MODE=debug", "--timeout", "5m", "--publish", &publish]).start();
    wait_for("the published port", || {
        let mut connection = TcpStream::connect(("127.0.0.1", port)).ok()?;
        connection.write_all(b"GET /visit HTTP/1.0\r\n\r\n").ok()?;
        connection.read_exact(&mut [0]).ok()
    });
    run.finish().succeeds();
}
