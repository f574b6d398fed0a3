//! End-to-end tests, which drive the built binary. They share one test binary, since linking is slow.
//!
//! Those that need QEMU, Kubernetes, a container engine or a browser, or that take minutes, are ignored. `tests/tier` runs them.

#![expect(clippy::unwrap_used, reason = "a helper that panics fails its test")]

mod support;

mod behaviour;
mod bench;
mod check;
mod containers;
mod copies;
mod desktop;
mod doctor;
mod exec_server;
mod images;
mod init;
mod inputs;
mod isolation;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod manual;
mod mcp;
mod microvm;
mod outside;
mod packages;
mod plugins;
mod postgres;
mod protocol;
mod prune;
mod pulls;
mod release;
mod resources;
mod restore;
mod run;
mod runner;
mod soak;
mod stack;
mod trace;
#[cfg(not(feature = "kubernetes"))]
mod without_kubernetes;
