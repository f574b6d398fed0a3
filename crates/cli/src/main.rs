//! The `sandtest` command.

fn main() {}
