//! The agent in a Kubernetes pod, where it has no capability and can make no namespace.
//!
//! It is the container's first process (`serve`), so the pod ends with it. The host reaches it
//! through a second process that the exec API starts (`relay`).

mod archives;
mod cgroup;
mod folders;
mod relay;
mod views;

use std::io;
use std::net::IpAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::DumpableBehavior;
use sandtest_wire::agent::pod::{self, UNCLAIMED};
use sandtest_wire::agent::{Context, Destination, Fault, PROTOCOL, Request};
use sandtest_wire::{Server, Stream, receive};
use tokio::net::{UnixListener, UnixStream};

use self::views::Views;
use crate::files;
use crate::network::Network;
use crate::process::{self, Processes};
use crate::serve::{Core, reply};

const SOCKET: &str = "/sandtest/agent/socket";

/// Runs as the arguments say: `serve SECONDS PORT...` or `relay`. The binary calls this when it is
/// started as [`pod::PROGRAM`].
pub fn run() -> Result<ExitCode, Fault> {
    // Commands are the same user to the kernel; this keeps them out of our memory and descriptors.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).context("hide the agent")?;
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let number = |word: &String| word.parse::<u16>().map_err(|error| Fault::new("read an argument", error));
    match arguments.as_slice() {
        [mode] if mode == "relay" => {
            relay::run().context("relay the agent's stream").map(|()| ExitCode::SUCCESS)
        }
        // Outside a PID namespace of its own, "kill every process" would kill the caller's processes.
        [mode, seconds, ports @ ..] if mode == "serve" && rustix::process::getpid().is_init() => {
            let connect_timeout = Duration::from_secs(number(seconds)?.into());
            let ports = ports.iter().map(number).collect::<Result<_, _>>()?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.context("start the agent")?;
            let outcome = runtime.block_on(serve(connect_timeout, ports));
            runtime.shutdown_background();
            outcome
        }
        _ => Err(Fault::new("run as an agent", "this is not the first process of a pod")),
    }
}

async fn serve(connect_timeout: Duration, ports: Vec<u16>) -> Result<ExitCode, Fault> {
    rustix::process::umask(0o022.into());
    std::fs::create_dir(pod::ARCHIVES).context("make room for archives")?;
    let core = Core { processes: Processes::start(cgroup::oom_events())?, network: Network::in_pod(ports)? };
    let Ok(host) = tokio::time::timeout(connect_timeout, accept_host()).await else {
        return Ok(UNCLAIMED.into());
    };
    let mut server =
        Server::handshake(host.context("meet the host")?, PROTOCOL).await.context("talk to the host")?;
    let agent = Arc::new(Agent { views: Views::new(), core });
    while let Some(stream) = server.accept().await {
        // An error here means that the host dropped the stream, so there is nobody to tell.
        tokio::spawn(Arc::clone(&agent).handle(stream));
    }
    Ok(ExitCode::SUCCESS)
}

/// Accepts the relay's connection and removes the socket, before any command runs that could connect too.
async fn accept_host() -> io::Result<UnixStream> {
    let (relay, _) = UnixListener::bind(SOCKET)?.accept().await?;
    std::fs::remove_file(SOCKET)?;
    relay.peer_cred()?.pid().into_iter().for_each(process::exclude);
    Ok(relay)
}

struct Agent {
    views: Views,
    core: Core,
}

impl Agent {
    async fn handle(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        let Self { views, core } = &*self;
        let host = &mut stream;
        match receive(host).await? {
            Request::Pod(pod::Request::CreateView(pod_view)) => {
                reply(host, views.create(pod_view).await).await
            }
            Request::Pod(pod::Request::UpdateFolders(pod_view)) => {
                reply(host, views.update_folders(pod_view).await).await
            }
            Request::Pod(pod::Request::CgroupLimits) => reply(host, Ok(cgroup::ceilings())).await,
            Request::CreateView(plan) => reply(host, views.derive(&plan)).await,
            Request::ReleaseView(id) => {
                views.remove(id);
                reply(host, Ok(())).await
            }
            Request::CloseView(id, grace) => {
                let close = async {
                    views.get(id)?;
                    core.processes.end_all_marked(id, grace).await.map(|()| views.remove(id))
                };
                reply(host, close.await).await
            }
            Request::Spawn(id, spawn) => {
                let spawn = views.get(id).and_then(|view| view.adapt(spawn));
                match spawn.and_then(|spawn| core.processes.spawn_marked(id, &spawn)) {
                    Ok(started) => started.serve(stream).await,
                    Err(fault) => reply::<()>(host, Err(fault)).await,
                }
            }
            Request::File(id, op) => match views.get(id) {
                Ok(_) => files::handle(None, op, stream).await,
                Err(fault) => reply::<()>(host, Err(fault)).await,
            },
            Request::Connect(destination) if leaves_the_pod(&destination) => {
                let reason = "a pod catches connections by name only, not to a literal address";
                reply::<()>(host, Err(Fault::new(format!("connect to {}", destination.host), reason))).await
            }
            other => core.handle(other, stream).await,
        }
    }
}

fn leaves_the_pod(destination: &Destination) -> bool {
    destination
        .host
        .parse::<IpAddr>()
        .is_ok_and(|address| !address.is_loopback() && !address.is_unspecified())
}
