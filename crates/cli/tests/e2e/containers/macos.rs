//! The launcher links for Apple silicon. No test here can run it.

use std::fs;
use std::process::Command;

use crate::support::{repository, tools};

const TARGET: &str = "aarch64-apple-darwin";
/// A 64-bit Mach-O file, for arm64, that is a program.
const HEADER: [u32; 4] = [0xfeed_facf, 0x0100_000c, 0, 2];

/// conda-forge has no standard library of this compiler's for the target, so that is built from its source.
#[test]
#[ignore = "before a release"]
fn the_launcher_links_for_macos() {
    let zig = tools::python("crates/cli/tests/fixtures/macos/requirements.txt").with_file_name("");
    let source = tools::conda(&["rust-src=1.95.0"]);
    let target = tools::cached("macos-build", (), |_| {});
    let mut build = Command::new(zig.join("cargo-zigbuild"));
    build.args(["zigbuild", "-Zbuild-std", "--locked", "--package", "sandtest-launcher", "--target", TARGET]);
    build.env("PATH", format!("{}:{}", zig.display(), std::env::var("PATH").unwrap()));
    build.env("__CARGO_TESTS_ONLY_SRC_ROOT", source.path().join("lib/rustlib/src/rust/library"));
    // Unlike the other commands of a test, a build has no deadline.
    let output = build
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_TARGET_DIR", &target)
        .current_dir(repository())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let program = fs::read(target.join(TARGET).join("debug/sandtest-launcher")).unwrap();
    assert_eq!(program[..16], HEADER.map(u32::to_le_bytes).concat());
}
