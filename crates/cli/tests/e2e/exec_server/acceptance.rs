//! The scripts in tests/acceptance/exec_server, with the server beside them in a loopback-only network.

use std::process::Command;

use crate::support::{Project, Run, repository, tools};

const CODEX: &str = "@openai/codex@0.177.3";
const TOKEN: &str = "s3cret";
/// Runs its arguments with the server's URL after them.
const BESIDE_A_SERVER: &str = r#"
mkfifo ../url
"$SANDTEST" exec-server $SERVER_OPTIONS >../url &
trap "kill $!; wait; rm ../url" EXIT
read -r url <../url && "$@" "$url"
"#;

fn script(project: &Project, server_options: &str, name: &str) -> Command {
    std::fs::write(project.beside("token"), TOKEN).unwrap();
    let mut command = project.offline("sh");
    command.env("SERVER_OPTIONS", server_options).args(["-c", BESIDE_A_SERVER, "sh"]);
    command.arg(tools::python("tests/acceptance/exec_server/requirements.txt")).arg("-B");
    command.arg(repository().join("tests/acceptance/exec_server").join(name));
    command
}

fn codex_script(project: &Project, server_options: &str, name: &str) -> Command {
    let mut command = script(project, server_options, name);
    command.arg("--codex").arg(tools::node_modules(&[CODEX]).join(".bin/codex"));
    command
}

#[test]
fn every_conformance_case_passes() {
    let project = Project::new(&[]);
    let mut suite =
        script(&project, "--token-file ../token --resume-period 4s", "exec_server_conformance.py");
    suite.args(["--token", TOKEN, "--concurrent", "--legacy", "--session-ttl", "4", "--timeout", "120"]);
    suite
        .arg("--workdir")
        .arg(project.path())
        .run()
        .succeeds()
        .says("\n112 passed, 0 failed")
        .never_says("skipped");
}

#[test]
fn codex_exec_works_in_both_sandbox_modes() {
    let project = Project::new(&[]);
    for mode in ["danger-full-access", "workspace-write"] {
        let mut check = codex_script(&project, "--token-file ../token", "codex_end_to_end.py");
        check
            .args(["--token", TOKEN, "--sandbox", mode, "--timeout", "300", "--workdir"])
            .arg(project.path());
        check.run().succeeds().says("\n13 passed, 0 failed");
    }
}

#[test]
fn codex_app_server_adds_us_and_runs_a_command_beside_the_app() {
    let config = r#"
        [env]
        PATH = "/workspace/tools:/usr/local/bin:/usr/bin:/bin"
        [services.app]
        run = "python3 -m http.server 8000"
        port = 8000
    "#;
    let ask = "import urllib.request as web; print(web.urlopen('http://localhost:8000/page').read())";
    let project = Project::new(&[("sandtest.toml", config), ("page", "from the app"), ("tools/ask", ask)]);
    // The login shell's profile resets PATH, where `.` looks.
    project.write("tools/greet", "echo found on PATH");
    let mut check = codex_script(&project, "", "codex_app_server.py");
    check.args(["--workdir", "/workspace", "--command", ". greet; python3 tools/ask; hostname >made"]);
    check.run().succeeds().says("exited with code 0").says("found on PATH").says("from the app");
    assert_eq!(project.read("made"), "sandbox\n");
}
