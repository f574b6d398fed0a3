//! `test --warm`: the run takes place in a background process, which keeps what the next run can use.
//!
//! The caller sends its output streams and its command line, and gets the exit code. Closing its side of the
//! connection interrupts the run.

mod client;
mod server;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub(super) use self::client::run;
pub(super) use self::server::serve;

/// One line of JSON. It follows the byte that carries standard output and standard error.
#[derive(Serialize, Deserialize)]
struct Request {
    arguments: Vec<OsString>,
    cwd: OsString,
}
