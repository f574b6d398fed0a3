//! Saving a running sandbox, and restoring it in another.
//!
//! The agent [exports and imports](handle) what it knows. The processes and files are the work of a
//! [server](server) on the host, which holds the snapshot and forks a [helper](helper) into each sandbox.

mod helper;
mod server;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use sandtest_wire::Stream;
use sandtest_wire::agent::snapshot::{AgentState, Handles, ProcessHandles, ProcessState, Request};
use sandtest_wire::agent::{Context, Fault};
use tokio::io::AsyncReadExt;

pub use self::server::run as run_server;
use crate::serve::{Core, reply};
use crate::view::Views;

/// A process, with the ends of its pipes that a helper is to copy.
type WithPipes = (ProcessState, Vec<OwnedFd>);

pub(crate) async fn handle(
    request: Request,
    views: &Views,
    core: &Core,
    mut stream: Stream,
) -> io::Result<()> {
    let _held_open = match request {
        Request::ReservePids(last) => {
            let reserved = std::fs::write("/proc/sys/kernel/ns_last_pid", last.to_string());
            return reply(&mut stream, reserved.context("choose process ids")).await;
        }
        Request::Adopt(pid) => {
            return match core.processes.adopt(pid) {
                Ok(started) => started.serve(stream).await,
                Err(fault) => reply::<()>(&mut stream, Err(fault)).await,
            };
        }
        Request::Export => {
            let processes = core.processes.export();
            let exported = processes.as_ref().map_err(Fault::clone).and_then(|it| export(it, views, core));
            reply(&mut stream, exported).await?;
            processes
        }
        Request::Import(state) => {
            let processes = import(state, views, core).await;
            let handles = processes.as_ref().map_err(Fault::clone).and_then(|it| handles(it, views, core));
            reply(&mut stream, handles).await?;
            processes
        }
    };
    stream.read(&mut [0]).await.map(drop)
}

fn export(processes: &[WithPipes], views: &Views, core: &Core) -> Result<(AgentState, Handles), Fault> {
    let (plans, next_view) = views.export()?;
    let state = AgentState {
        views: plans,
        next_view,
        processes: processes.iter().map(|(state, _)| *state).collect(),
        names: core.network.export_names(),
    };
    Ok((state, handles(processes, views, core)?))
}

async fn import(state: AgentState, views: &Views, core: &Core) -> Result<Vec<WithPipes>, Fault> {
    core.network.import_names(&state.names);
    views.import(state.views, state.next_view).await?;
    state.processes.into_iter().map(|process| Ok((process, core.processes.import(process)?))).collect()
}

fn handles(processes: &[WithPipes], views: &Views, core: &Core) -> Result<Handles, Fault> {
    let of_process = |(state, pipes): &WithPipes| {
        Ok(ProcessHandles {
            user_namespace: core.processes.user_namespace(state.user)?,
            mount_namespace: views.get(state.view)?.mount_namespace(),
            emulate_root: state.emulate_root,
            outputs: pipes.iter().map(AsRawFd::as_raw_fd).collect(),
        })
    };
    processes.iter().map(of_process).collect()
}
