//! The wheel, the npm packages, the formula and the GitHub Action, as their users meet them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::{make_packages, stripped_binary};
use crate::support::{Project, Run, Tester, repository, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PASSED: &str = "\n10 passed, 0 failed\n";

/// The start of an ELF file with no segments. Packing reads no more of another platform's program.
fn linux_header(machine: u8) -> Vec<u8> {
    let mut header = b"\x7fELF\x02".to_vec();
    header.resize(64, 0);
    header[18] = machine;
    header
}
const MACOS_HEADER: &[u8] = b"\xcf\xfa\xed\xfe\x0c\0\0\x01";

/// One test, since packing takes seconds.
#[test]
fn each_one_installs_outside_the_checkout_and_works() {
    let notes = Project::example(Tester::Ordinary, "notes");
    let dist = notes.beside("dist");
    let mut binaries = vec![stripped_binary(&notes)];
    if cfg!(target_arch = "x86_64") {
        for (name, header) in [("arm64", linux_header(183).as_slice()), ("launcher", MACOS_HEADER)] {
            notes.write(notes.beside(name), header);
            binaries.push(notes.beside(name));
        }
    }
    make_packages(&dist, &binaries);
    check_wheel(&notes, &dist);
    check_npm(&notes, &dist);
    check_action(&notes, &dist);
    check_formula(&dist, binaries.len());
    if cfg!(target_arch = "x86_64") {
        check_macos(&notes, &dist);
    }
}

/// `uv`, where an ordinary user can reach it, with no source but `dist`.
fn uv(project: &Project, dist: &Path, arguments: &str) -> Command {
    let copy = project.beside("uv");
    if !copy.exists() {
        Command::new("cp").arg(tools::conda(&["uv"]).path().join("bin/uv")).arg(&copy).run().succeeds();
    }
    let mut uv = project.program(copy);
    uv.args(arguments.split(' ')).args(["--offline", "--no-index", "--find-links"]).arg(dist);
    uv
}

fn check_wheel(notes: &Project, dist: &Path) {
    uv(notes, dist, "tool run").args(["sandtest", "test"]).run().succeeds().says(PASSED);
    let plugin = "from importlib import metadata, util\n\
                  [it] = metadata.entry_points(group='pytest11')\n\
                  print(it.value, bool(util.find_spec(it.module)))";
    uv(notes, dist, "tool run --from sandtest")
        .args(["python", "-c", plugin])
        .run()
        .prints("sandtest.plugin True\n");
}

/// The tests' kernel may lack Ubuntu's setting, so a file stands in for it. Masking `/proc` makes the sandbox fail.
const DOCTOR_ON_UBUNTU: &str = r#"
mount -t tmpfs settings /proc/sys/kernel
echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
"$0" doctor
"#;

fn check_npm(notes: &Project, dist: &Path) {
    let folder = notes.beside("node");
    notes.write(folder.join("package.json"), "{}");
    let cpu = if cfg!(target_arch = "x86_64") { "x64" } else { "arm64" };
    let install = |package: &str| {
        let mut npm = notes.program("npm");
        npm.args(["install", "--offline", "--ignore-scripts", "--no-audit"]).current_dir(&folder);
        npm.arg(dist.join(format!("{package}-{VERSION}.tgz"))).run().succeeds();
    };
    let command = folder.join("node_modules/.bin/sandtest");
    install("sandtest");
    notes.program(&command).run().exits(3).says(&format!("the package sandtest-linux-{cpu} is missing"));
    install(&format!("sandtest-linux-{cpu}"));
    notes.program(&command).arg("test").run().succeeds().says(PASSED);
    notes.program(&command).args(["run", "--bare", "--", "sh", "-c", "exit 7"]).run().exits(7);
    let waits = "trap 'exit 9' TERM; echo waiting; sleep 600 & wait";
    let mut running = notes.program(&command).args(["run", "--bare", "--", "sh", "-c", waits]).start();
    running.wait_for_text("waiting");
    running.signal(Signal::TERM);
    running.finish().exits(9);
    notes.program("node").args(["-e", "require('sandtest')"]).current_dir(&folder).run().succeeds();

    let real = folder.join(format!("node_modules/sandtest-linux-{cpu}/bin/sandtest"));
    let mut doctor = notes.program("unshare");
    doctor.args(["--map-root-user", "--mount", "sh", "-ec", DOCTOR_ON_UBUNTU]).arg(&command);
    doctor.env("SANDTEST_HOME", notes.beside("store")).run().says(&format!("\"{}\" flags=", real.display()));
}

/// Runs the action's script as a runner would, with a folder for the releases.
fn check_action(project: &Project, dist: &Path) {
    let runner = tempfile::tempdir().unwrap();
    let at = |name: &str| runner.path().join(name);
    std::os::unix::fs::symlink(dist, at(&format!("v{VERSION}"))).unwrap();
    let action = |version: &str| {
        let mut script = Command::new(repository().join("packaging/action.sh"));
        script
            .env("RELEASES", url::Url::from_file_path(runner.path()).unwrap().as_str())
            .env("VERSION", version);
        script.env("RUNNER_TEMP", runner.path()).env("SANDTEST_HOME", project.home());
        script.env("GITHUB_PATH", at("path")).env("GITHUB_OUTPUT", at("output")).run()
    };
    action("").succeeds();
    let installed = Path::new(fs::read_to_string(at("path")).unwrap().trim_end()).join("sandtest");
    Command::new(installed).arg("--version").run().prints(&format!("sandtest {VERSION}\n"));
    let store = project.home().join("cache");
    assert!(store.is_dir());
    let outputs = format!("version={VERSION}\nstore={}\n", store.display());
    assert_eq!(fs::read_to_string(at("output")).unwrap(), outputs);

    action("9.9.9").exits(1).says("::error::cannot download");
    let sum = dist.join(format!("sandtest-{VERSION}-{}-linux.tar.gz.sha256", std::env::consts::ARCH));
    let right = fs::read_to_string(&sum).unwrap();
    fs::write(&sum, format!("{:064}{}", 0, &right[64..])).unwrap();
    action("").exits(1).says("did NOT match");
}

fn check_formula(dist: &Path, platforms: usize) {
    let formula = fs::read_to_string(dist.join("sandtest.rb")).unwrap();
    let source = regex::Regex::new(r#"url "(.*)"\n *sha256 "(.*)""#).unwrap();
    assert_eq!(source.captures_iter(&formula).count(), platforms, "{formula}");
    for (_, [url, sum]) in source.captures_iter(&formula).map(|found| found.extract()) {
        let archive = url::Url::parse(url).unwrap().to_file_path().unwrap();
        Command::new("sha256sum").arg(&archive).run().says(sum);
    }
    let archive = dist.join(format!("sandtest-{VERSION}-{}-linux.tar.gz", std::env::consts::ARCH));
    let files = Command::new("tar").arg("-tf").arg(archive).run().succeeds().stdout;
    let installed = regex::Regex::new(r#""((?:bin|share)/[^"*]*)"#).unwrap();
    for (_, [path]) in installed.captures_iter(&formula).map(|found| found.extract()) {
        assert!(files.contains(&format!("-linux/{path}")), "the archive has no {path}");
    }
}

/// However it is installed, the launcher finds the Linux binary at `../libexec/sandtest-linux`.
fn check_macos(project: &Project, dist: &Path) {
    let unpacked = |name: String| -> PathBuf {
        let folder = project.beside(&format!("{name}.d"));
        fs::create_dir(&folder).unwrap();
        let mut tar = Command::new("tar");
        tar.arg("-xf").arg(dist.join(name)).arg("--strip-components=1").current_dir(&folder).run().succeeds();
        folder
    };
    let archive = unpacked(format!("sandtest-{VERSION}-aarch64-macos.tar.gz"));
    let npm = unpacked(format!("sandtest-darwin-arm64-{VERSION}.tgz"));
    let wheel = project.beside("prefix");
    let install = "pip install --python-platform aarch64-apple-darwin";
    uv(project, dist, install).arg("--prefix").arg(&wheel).arg("sandtest").run().succeeds();
    for prefix in [&archive, &npm, &wheel] {
        assert_eq!(fs::read(prefix.join("bin/sandtest")).unwrap(), MACOS_HEADER);
        assert_eq!(fs::read(prefix.join("libexec/sandtest-linux")).unwrap(), linux_header(183));
    }
    let manifest: Value = fs::read_to_string(npm.join("package.json")).unwrap().parse().unwrap();
    assert!(manifest["os"][0] == "darwin" && manifest["cpu"][0] == "arm64", "{manifest}");
}

#[test]
fn programs_that_make_no_release_are_refused() {
    let project = Project::new(&[("text", "hello")]);
    project.write("launcher", MACOS_HEADER);
    let native = Tester::Caller.binary(project.path());
    for (other, message) in [
        (Path::new("text"), "text is not a program for any of x86_64-linux, aarch64-linux, aarch64-macos"),
        (&native, "is a second program for"),
        #[cfg(target_arch = "x86_64")]
        (Path::new("launcher"), "needs a static sandtest for aarch64-linux"),
    ] {
        let mut pack = project.program(repository().join("packaging/archive"));
        pack.arg("dist").args([&native, other]).run().exits(1).says(message);
        assert_eq!(fs::read_dir(project.path().join("dist")).unwrap().count(), 0);
    }
}

/// actionlint checks an action only through a workflow that uses it.
#[test]
fn the_release_workflow_and_the_action_pass_actionlint() {
    let uses = "on: push\njobs:\n  test:\n    runs-on: ubuntu-24.04\n    steps:\n      - uses: ./\n        \
                with: { version: 0.1.0, cache: false }\n";
    let project = Project::new(&[(".github/workflows/uses.yml", uses), (".git/HEAD", "")]);
    for file in ["action.yml", ".github/workflows/release.yml"] {
        project.write(file, fs::read(repository().join(file)).unwrap());
    }
    let actionlint = tools::conda(&["actionlint"]);
    project.program(actionlint.path().join("bin/actionlint")).run().prints("");
}
