//! What we hand over: the archive, an installation from git, and the licences of what is in them.
//!
//! The ignored tests make a release build each.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Project, Run, Tester, repository, tools};

/// A project outside the checkout, with a folder beside it to install into.
fn notes_and_a_prefix() -> (Project, PathBuf) {
    let notes = Project::example(Tester::Ordinary, "notes");
    let prefix = notes.beside("prefix");
    fs::create_dir(&prefix).unwrap();
    (notes, prefix)
}

fn passes_with_what_is_in(notes: &Project, prefix: &Path) {
    notes.program(prefix.join("bin/sandtest")).arg("test").run().succeeds().says("\n10 passed, 0 failed\n");
}

/// A build may take longer than [`Run`] waits.
fn build(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Makes the archive, of `binary` if there is one, and unpacks it as the manual says.
fn unpack_archive(prefix: &Path, binary: Option<PathBuf>) {
    let folder = tempfile::tempdir().unwrap();
    let archive = build(Command::new(repository().join("packaging/archive")).arg(folder.path()).args(binary));
    let install = r#"sha256sum --check "$0.sha256" && tar -xf "$0" -C "$1" --strip-components 1"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", install, archive.trim()]).arg(prefix).current_dir(&folder).run().succeeds();
}

#[test]
fn the_archive_has_all_that_goes_with_the_binary() {
    let project = Project::of(Tester::Ordinary, &[]);
    unpack_archive(project.path(), Some(Tester::Caller.binary(project.path())));
    for (file, text) in [
        ("bash-completion/completions/sandtest", "--verify-reset"),
        ("zsh/site-functions/_sandtest", "--verify-reset"),
        ("fish/vendor_completions.d/sandtest.fish", "-l verify-reset"),
        ("man/man1/sandtest.1", r"sandtest\-test(1)"),
        ("man/man1/sandtest-test.1", r"\-\-verify\-reset"),
        ("sandtest/apparmor-profile", "userns,"),
        ("doc/sandtest/LICENSE", "MIT"),
        ("doc/sandtest/crate-licences.txt", "\ntokio v1."),
        ("doc/sandtest/docs/tests.md", "# Test files"),
    ] {
        assert!(project.read(Path::new("share").join(file)).contains(text), "{file} lacks {text}");
    }
    let mut installed = project.program(project.path().join("bin/sandtest"));
    installed.args(["run", "--bare", "--", "hostname"]).run().prints("sandbox\n");
}

#[test]
#[ignore = "makes a release build"]
fn the_static_archive_runs_the_example() {
    let (notes, prefix) = notes_and_a_prefix();
    unpack_archive(&prefix, None);
    passes_with_what_is_in(&notes, &prefix);
}

#[test]
#[ignore = "makes a release build"]
fn an_installation_from_git_runs_the_example() {
    let (notes, prefix) = notes_and_a_prefix();
    let url = url::Url::from_directory_path(repository()).unwrap();
    let install = ["install", "--locked", "--git", url.as_str(), "sandtest", "--root"];
    build(Command::new(env!("CARGO")).args(install).arg(&prefix).current_dir(&prefix));
    passes_with_what_is_in(&notes, &prefix);
}

#[test]
fn licences_are_permissive_and_no_heavy_crate_comes_twice() {
    let package = tools::conda(&["cargo-deny=0.19"]);
    let mut deny = Command::new(package.path().join("bin/cargo-deny"));
    deny.args(["--locked", "check", "licenses", "bans", "sources"]).current_dir(repository());
    deny.run().succeeds().says("bans ok, licenses ok, sources ok");
}
