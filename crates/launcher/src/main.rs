//! `sandtest` for macOS. It runs the Linux binary in a container, and passes everything on.
//!
//! ```text
//! launcher ── Unix socket ── broker ── `docker run -i` ── helper ── sandtest
//! ```
//!
//! Asking an engine for anything takes a tenth of a second, so a background [broker] keeps the containers and
//! their streams. The launcher also builds for Linux, where it is tested.

mod broker;
mod engine;
mod environment;
mod error;
mod installation;
mod run;
mod session;
mod shares;
mod streams;

use std::ffi::OsString;
use std::process::ExitCode;

use sandtest_wire::launcher::{Needs, SessionRequest};

use crate::error::{During, Error, Result};
use crate::installation::Installation;
use crate::session::Session;
use crate::shares::{Project, Shares};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let is_broker = arguments.next().is_some_and(|name| name == broker::PROGRAM_NAME);
    let work =
        async { if is_broker { broker::run().await.map(|()| 0) } else { launch(arguments.collect()).await } };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().during("start");
    let outcome = runtime.and_then(|runtime| {
        let outcome = runtime.block_on(work);
        // A normal shutdown would wait for ever for a thread that is blocked on standard input.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(|error| error.report(), ExitCode::from)
}

async fn launch(arguments: Vec<OsString>) -> Result<u8> {
    // Package managers ask this of a program on a machine that has no engine.
    if matches!(&arguments[..], [only] if only == "--version" || only == "-V") {
        println!("sandtest {}", env!("CARGO_PKG_VERSION"));
        return Ok(0);
    }
    let installation = Installation::find()?;
    let helper = Session::open(&installation, &Shares::default()).await?;
    let needs: Needs = helper.ask(&SessionRequest::ReadArguments(arguments.clone())).await?;

    let directory = needs.directory.clone().unwrap_or_else(|| ".".into());
    let cwd = directory.canonicalize().map_err(|cause| Error::Directory { directory, cause })?;
    let project = Project::find(&cwd, needs.project, &helper).await?;
    let shares = Shares::for_command(&cwd, project.as_ref(), &needs, &installation.home)?;
    let session = if shares.is_empty() { helper } else { Session::open(&installation, &shares).await? };
    run::run(&session, &installation, arguments, cwd, &needs).await
}
