//! The outside world. No test here dials anything but servers that it starts on loopback.

mod clients;
mod policy;
mod recording;
mod redaction;
mod secrets;
mod server;
