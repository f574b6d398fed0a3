//! The first process in a sandbox.
