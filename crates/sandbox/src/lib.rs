//! The handle on a sandbox, and the backends that start one.
