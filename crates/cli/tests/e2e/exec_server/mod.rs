//! `sandtest exec-server`, driven by the real Codex, by the conformance suite, and by a small client.

mod acceptance;
mod access;
pub mod client;
mod edits;
mod http;
mod killed;
mod microvm;
mod policy;
mod sessions;
