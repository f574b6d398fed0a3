//! From sandtest.toml to a running stack.
