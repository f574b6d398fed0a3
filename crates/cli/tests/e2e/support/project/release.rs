//! The first release, built from the repository's own history, whose stored formats every later one must open.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::support::repository;

const COMMIT: &str = "10e84520607692b8a8a58895fa12f76600afd1b4";

/// Its binary, or the one that `SANDTEST_TEST_EARLIER` names.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::var_os("SANDTEST_TEST_EARLIER").map_or_else(build, PathBuf::from));
    &BINARY
}

/// Builds in the tests' own target folder, where most dependencies are compiled already.
fn build() -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let target = scratch.parent().unwrap();
    let binary = target.join("debug/sandtest-released");
    if binary.exists() {
        return binary;
    }
    let (source, archive) = (scratch.join(COMMIT), scratch.join(COMMIT).with_extension("tar"));
    fs::create_dir_all(&source).unwrap();
    // A shallow clone lacks the commit, and git then says so.
    run(Command::new("git").current_dir(repository()).args(["archive", COMMIT, "--output"]).arg(&archive));
    tar::Archive::new(fs::File::open(&archive).unwrap()).unpack(&source).unwrap();
    fs::remove_file(archive).unwrap();

    // Under its own name it would take the place of the binary under test.
    let manifest = source.join("crates/cli/Cargo.toml");
    let renamed = "\n[[bin]]\nname = 'sandtest-released'\npath = 'src/main.rs'\n";
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap() + renamed).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&source).args(["build", "--workspace", "--locked", "--bin", "sandtest-released"]);
    // ring's build script watches what Cargo has set for this test, and so would be built again with all its users.
    let describes_test =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in std::env::vars().map(|(name, _)| name).filter(describes_test) {
        cargo.env_remove(name);
    }
    // Cargo keeps apart what it builds through a wrapper, so that commit's crates do not replace today's.
    run(cargo.env("CARGO_TARGET_DIR", target).env("RUSTC_WORKSPACE_WRAPPER", "/usr/bin/env"));
    binary
}

/// Unlike the other commands of a test, a build has no deadline.
fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
