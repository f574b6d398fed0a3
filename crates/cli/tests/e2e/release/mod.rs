//! What we hand over: the packages, an installation from git, and the licences of what is in them.
//!
//! Apart from the one about licences, the ignored tests compile sandtest again.

#[cfg(target_arch = "x86_64")]
mod arm64;
mod packages;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Outcome, Project, Run, Tester, repository, tools};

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
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The binary under test without its symbols, which halves the time to pack it.
fn stripped_binary(project: &Project) -> PathBuf {
    let stripped = project.beside("stripped");
    Command::new("strip")
        .arg("-o")
        .args([&stripped, &Tester::Caller.binary(project.path())])
        .run()
        .succeeds();
    stripped
}

/// Makes the packages in `dist`, of `binaries` if there are any, and checks the archives' sums.
fn make_packages(dist: &Path, binaries: &[PathBuf]) {
    output(Command::new(repository().join("packaging/archive")).arg(dist).args(binaries));
    Command::new("sh").args(["-c", "sha256sum --check *.sha256"]).current_dir(dist).run().succeeds();
}

/// Runs `$1` as a root whose `/usr/local` and `/etc/apparmor.d` are folders here, and who leaves the kernel alone.
const OWN_SYSTEM: &str = r#"
set -e
mkdir -p etc/apparmor.d local
cp -R "$APPARMOR"/root/etc/apparmor.d/abi "$APPARMOR"/root/etc/apparmor.d/tunables etc/apparmor.d
mount --bind etc /etc
mount --bind local /usr/local
sudo() { "$@"; }
apparmor_parser() { "$APPARMOR"/apparmor_parser --skip-kernel-load --skip-cache --verbose "$@"; }
eval "$1"
"#;

/// Types the manual's commands that install from the archive in `dist`. They fill `local` and `etc`.
fn install_as_the_manual_says(project: &Project) -> Outcome {
    let page = fs::read_to_string(repository().join("docs/reference/install.md")).unwrap();
    let typed = Vec::from_iter(page.lines().filter(|line| line.starts_with("sudo "))).join("\n");
    let mut root = project.program("unshare");
    root.args(["--map-root-user", "--mount", "sh", "-c", OWN_SYSTEM, "sh", &typed]);
    root.env("APPARMOR", tools::debian_testing("apparmor", "apparmor_parser")).run()
}

#[test]
fn the_archive_has_all_that_goes_with_the_binary() {
    let project = Project::new(&[]);
    make_packages(&project.path().join("dist"), &[stripped_binary(&project)]);
    install_as_the_manual_says(&project).succeeds().says(r#"Replacement succeeded for "sandtest""#);
    for (file, text) in [
        ("bash-completion/completions/sandtest", "--verify-reset"),
        ("zsh/site-functions/_sandtest", "--verify-reset"),
        ("fish/vendor_completions.d/sandtest.fish", "-l verify-reset"),
        ("man/man1/sandtest.1", r"sandtest\-test(1)"),
        ("man/man1/sandtest-test.1", r"\-\-verify\-reset"),
        ("sandtest/apparmor-profile", "userns,"),
        ("doc/sandtest/LICENSE", "MIT"),
        ("doc/sandtest/crate-licences.txt", "\ntokio v1."),
        ("doc/sandtest/deploy/kubernetes.yaml", "kind: Role"),
        ("doc/sandtest/docs/reference/tests.md", "# Test files"),
    ] {
        assert!(project.read(Path::new("local/share").join(file)).contains(text), "{file} lacks {text}");
    }
    let mut installed = project.program(project.path().join("local/bin/sandtest"));
    installed.args(["run", "--bare", "--", "hostname"]).run().prints("sandbox\n");
}

#[test]
#[ignore = "makes a release build"]
fn the_static_archive_runs_the_example() {
    let (notes, prefix) = notes_and_a_prefix();
    make_packages(&notes.path().join("dist"), &[]);
    let unpack = r#"tar -xf dist/sandtest-*.tar.gz -C "$0" --strip-components 1 && rm -r dist"#;
    Command::new("sh").args(["-c", unpack]).arg(&prefix).current_dir(notes.path()).run().succeeds();
    passes_with_what_is_in(&notes, &prefix);
}

#[test]
#[ignore = "makes a build of its own"]
fn an_installation_from_git_runs_the_example() {
    let (notes, prefix) = notes_and_a_prefix();
    let url = url::Url::from_directory_path(repository()).unwrap();
    let install = ["install", "--debug", "--locked", "--git", url.as_str(), "sandtest", "--root"];
    output(Command::new(env!("CARGO")).args(install).arg(&prefix).current_dir(&prefix));
    passes_with_what_is_in(&notes, &prefix);
}

#[test]
#[ignore = "tier: licences"]
fn licences_are_permissive_and_no_heavy_crate_comes_twice() {
    let package = tools::conda(&["cargo-deny=0.19"]);
    let mut deny = Command::new(package.path().join("bin/cargo-deny"));
    deny.args(["--locked", "check", "licenses", "bans", "sources"]).current_dir(repository());
    deny.run().succeeds().says("bans ok, licenses ok, sources ok");
}
