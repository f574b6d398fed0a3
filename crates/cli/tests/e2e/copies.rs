//! Projects that overlayfs cannot use where they are work through a copy in the store.

use std::fs;

use crate::support::engine::bindfs;
use crate::support::{Project, Run, Tester, skip};

#[test]
fn a_mount_inside_the_project_is_shown_and_left_unchanged() {
    let script = r#"
mount -t tmpfs inner data; echo inner > data/file
"$SANDTEST" run -- sh -c 'echo more >> data/file; cat data/file'; cat data/file"#;
    let project = Project::new(&[("data/file", "")]).with_own_home();
    let outcome = project.program("unshare").args(["--map-root-user", "--mount", "sh", "-ec", script]).run();
    outcome.prints("inner\nmore\ninner\n");
}

#[test]
fn another_users_project_takes_writes_follows_edits_and_keeps_its_secrets() {
    if Tester::Caller.uid() != 0 {
        return skip("only root can give a project to another user");
    }
    let config = "[[setup]]\nrun = 'mkdir deps && echo set-up > deps/file'\ninputs = []\n";
    let project = Project::new(&[
        ("sandtest.toml", config),
        (".gitignore", "deps\ndist\n"),
        (".env", "KEY=secret"),
        ("deps/file", "host"),
        ("dist/file", "built\n"),
        ("source", "first\n"),
    ])
    .with_own_home();
    Tester::Ordinary.own(project.path());
    let script = "echo inside >> source; cat source dist/file deps/file; test ! -e .env";
    project.shell(script).prints("first\ninside\nbuilt\nset-up\n");
    assert_eq!(project.read("source"), "first\n");
    let copy = fs::read_dir(project.home().join("cache/v1/copies")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(
        [".env", "deps", "dist"].map(|name| copy.join("files").join(name).exists()),
        [false, false, true]
    );

    project.sandtest(&["up"]).succeeds();
    project.write("source", "later\n");
    fs::remove_file(project.path().join("dist/file")).unwrap();
    project.sandtest(&["prune"]).succeeds();
    project.sandtest(&["restart"]).succeeds();
    project.sandtest(&["exec", "--", "sh", "-c", "cat source; ls dist"]).prints("later\n");
    project.sandtest(&["down"]).succeeds();
    project.sandtest(&["prune"]).succeeds();
    assert!(!copy.exists());
}

/// The edit is made on the server's side of a FUSE mount, as a Mac's editor does it, so no event reaches the kernel.
#[test]
#[ignore = "tier: containers"]
fn watch_notices_an_edit_behind_a_file_server() {
    if Tester::Caller.uid() != 0 {
        return skip("only root may open /dev/fuse everywhere");
    }
    let tests = "tests: [{ name: reads, steps: [{ run: grep -q first source && echo more >> source }] }]";
    let project =
        Project::new(&[("sandtest.toml", ""), ("tests/a.sandtest.yaml", tests), ("source", "first\n")]);
    fs::create_dir(project.beside("served")).unwrap();
    let script = r#""$0" . ../served; exec "$SANDTEST" -C ../served test --watch --json"#;
    let namespaces = ["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let mut watch =
        project.program("unshare").args(namespaces).args(["sh", "-ec", script]).arg(bindfs()).start();
    watch.wait_for_text(r#""verdict":"passed""#);
    project.write("source", "later\n");
    watch.wait_for_text(r#""verdict":"failed""#);
}
