//! The first process in a sandbox.
//!
//! It handles the requests of [`sandtest_wire::agent`] on its standard input, and exits when that
//! closes. The kernel then kills everything else in the sandbox.

mod cleanup;
mod files;
mod launch;
mod log;
mod network;
mod pod;
mod port;
mod process;
mod serve;
mod snapshot;
#[expect(unsafe_code, reason = "the one place for system calls that have no safe wrapper")]
mod sys;
mod usage;
mod view;

use std::os::fd::AsFd;

use sandtest_wire::agent::{Context, Fault};
use tokio_util::either::Either;

pub use files::open_in_view;
pub use launch::{PROGRAM_NAME, launch};
pub use pod::run as run_in_pod;
pub use sandtest_wire::agent::pod::PROGRAM as POD_PROGRAM;
pub use snapshot::run_server as run_snapshot_server;
pub use sys::{set_clock, time_stamp_counter, try_kvm, watch, withhold_descriptors};

/// Runs the agent until the host is gone. The binary calls this when it is started as [`PROGRAM_NAME`].
pub fn run() -> Result<(), Fault> {
    // Outside a PID namespace of its own, "kill every process" would kill the caller's processes.
    if !rustix::process::getpid().is_init() {
        return Err(Fault::new("run as an agent", "this is not the first process of a sandbox"));
    }
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().context("start the agent")?;
    let outcome = runtime.block_on(async {
        let host = std::io::stdin().as_fd().try_clone_to_owned()?;
        rustix::io::ioctl_fionbio(&host, true)?;
        serve::serve(match rustix::net::sockopt::socket_type(&host) {
            Ok(_) => Either::Left(tokio::net::UnixStream::from_std(host.into())?),
            Err(_) => Either::Right(port::Port(watch(host)?)),
        })
        .await
    });
    runtime.shutdown_background();
    outcome.context("talk to the host")
}
