//! Messages and streams between the host and a sandbox.
