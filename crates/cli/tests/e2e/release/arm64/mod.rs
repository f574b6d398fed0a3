//! Builds sandtest and these tests for arm64, and runs some of them on an emulated machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::output;
use crate::support::{Project, Run, tools};

const TARGET: &str = "aarch64-unknown-linux-gnu";
/// As in `packaging/archive`.
const STATIC: &str = "-C target-feature=+crt-static -C relocation-model=static";
const COMPILER: &str = concat!(include_str!("../../support/apt.sh"), include_str!("compiler.sh"));
const SYSTEM: &str = concat!(include_str!("../../support/apt.sh"), include_str!("system.sh"));
/// `max` has pointer authentication, branch protection and SVE. QEMU's own algorithm for the first is much quicker.
const MACHINE: &str = "-M virt -cpu max,sve256=on,pauth-impdef=on -smp 2 -m 3G -nodefaults -no-reboot -display none -serial stdio \
    -drive file=disk,format=raw,if=none,id=disk,cache=unsafe -device nvme,serial=1,drive=disk";
const KERNEL_ARGUMENTS: &str = "console=ttyAMA0 loglevel=1 panic=-1 root=/dev/nvme0n1 rw rootwait init=/init";

/// The tests of what depends on the processor. The machine has no network, so none of them may download.
const TESTS: &[&str] = &[
    "behaviour::",
    "isolation::",
    "restore::a_process_that_computes",
    "restore::each_kind_of_state",
    "restore::kept_connections",
    "restore::postgres_comes_back",
    "restore::refusals::state_of_a_process",
    "runner::outages::the_clock_moves",
    "stack::database::reset_snapshot_stop",
    "stack::setup::reads::every_way",
    "stack::setup::reads::signals_and_threads",
];

/// The folder that `script` fills.
fn made_by(script: &str, argument: &Path) -> PathBuf {
    tools::cached("arm64", script, |folder| {
        Command::new("sh").args(["-c", script, "sh"]).arg(argument).current_dir(folder).run().succeeds();
    })
}

/// The static binary and that of the tests. The standard library is built too, since rustup may be absent.
fn cross_build() -> [PathBuf; 2] {
    let compiler = made_by(COMPILER, Path::new("")).join("bin");
    let (package, folder) = (tools::conda(&["rust-src=1.95.0"]), Path::new(env!("CARGO_TARGET_TMPDIR")));
    // Everything would be compiled again if the package's path changed.
    let source = folder.join("rust-src");
    Command::new("ln").arg("-sfn").args([package.path(), &source]).run().succeeds();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["test", "--no-run", "--package", "sandtest", "--no-default-features", "--test", "e2e"])
        .args(["-Zbuild-std", "--target", TARGET, "--message-format", "json-render-diagnostics"])
        .env("PATH", format!("{}:{}", compiler.display(), std::env::var("PATH").unwrap()))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source.join("lib/rustlib/src/rust/library"))
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_DIR", folder.join("arm64"))
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", STATIC);
    let messages: Vec<Value> = output(&mut cargo).lines().map(|line| line.parse().unwrap()).collect();
    ["sandtest", "e2e"].map(|name| {
        let mut built = messages.iter().filter(|message| message["target"]["name"] == name);
        built.find_map(|message| message["executable"].as_str()).unwrap().into()
    })
}

#[test]
#[ignore = "builds for arm64, and takes half an hour"]
fn the_behaviour_suite_postgres_and_snapshots_pass() {
    let tool = |package, program| tools::debian_testing(package, program).join(program);
    let system = made_by(SYSTEM, &tool("kmod", "depmod"));
    let [binary, tests] = cross_build();
    let scratch = Project::new(&[]);
    let root = scratch.path().join("root");
    Command::new("cp").arg("-a").args([&system.join("root"), &root]).run().succeeds();
    scratch.write("init", include_str!("init.sh"));
    for (from, to) in [(binary, "usr/local/bin/sandtest"), (tests, "e2e"), ("init".into(), "init")] {
        scratch.program("install").arg("-D").args([from, root.join(to)]).run().succeeds();
    }
    fs::write(root.join("arguments"), TESTS.join("\n")).unwrap();
    scratch.program(tool("e2fsprogs", "mke2fs")).args("-t ext4 -d root disk 8G".split(' ')).run().succeeds();

    let mut qemu = scratch.program("timeout");
    qemu.arg("1h").arg(tool("qemu-system-arm", "qemu-system-aarch64")).args(MACHINE.split(' '));
    let console = output(qemu.args(["-append", KERNEL_ARGUMENTS, "-kernel"]).arg(system.join("kernel")));
    assert!(console.contains(" aarch64") && console.contains("the tests exited with 0"), "{console}");
    for name in TESTS {
        assert!(console.contains(&format!("test {name}")), "no test is called {name}:\n{console}");
    }
    println!("{console}");
}
