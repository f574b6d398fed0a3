//! Selects every third-party crate, so that building one member reuses the workspace's features.
