//! Links the binary at a fixed address, and with its own unwinder.
//!
//! A position-independent one has some 60,000 pointers to patch each time it starts. That costs
//! milliseconds, and over a mebibyte that no two processes share, and every sandbox pays twice: for
//! its owner and for its agent. Libraries, stack and heap are still placed at random. Loading
//! `libgcc_s` would likewise be paid for twice.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("ENV") == "gnu" && !target("FEATURE").contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
        println!("cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh");
    }
}
