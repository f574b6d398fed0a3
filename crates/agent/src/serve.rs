//! Handles the host's requests, each on a task of its own.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use rustix::process::DumpableBehavior;
use sandtest_logging::LogIgnored;
use sandtest_wire::agent::{Context, Fault, Interception, Loan, PROTOCOL, Request, Start};
use sandtest_wire::{Server, Stream, join, receive, send};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use crate::cleanup::CleanupList;
use crate::network::{self, Network};
use crate::process::Processes;
use crate::view::{self, Views};
use crate::{files, launch, log, snapshot, usage};

struct Agent {
    views: Views,
    core: Core,
    cleanup: CleanupList,
}

/// The parts that an agent in namespaces and an agent in a pod have in common.
pub(crate) struct Core {
    pub(crate) processes: Arc<Processes>,
    pub(crate) network: Network,
}

pub(crate) async fn serve(host: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let agent =
        Arc::new(launch::start_from_environment().map(Agent::start).map(OnceLock::from).unwrap_or_default());
    let mut server = Server::handshake(host, PROTOCOL).await?;
    while let Some(stream) = server.accept().await {
        // An error here means that the host dropped the stream, so there is nobody to tell.
        tokio::spawn(handle(Arc::clone(&agent), stream));
    }
    if let Some(Ok(Agent { views, core, cleanup })) = agent.get() {
        cleanup.execute(views, &core.processes).await;
    }
    Ok(())
}

async fn handle(agent: Arc<OnceLock<Result<Agent, Fault>>>, mut stream: Stream) -> io::Result<()> {
    match (receive(&mut stream).await?, agent.get()) {
        (Request::Start(start), _) => {
            let started = agent.get_or_init(|| Agent::start(start)).as_ref().map_err(Fault::clone);
            reply::<&Interception>(&mut stream, started.map(|agent| agent.core.network.interception())).await
        }
        (request, Some(Ok(agent))) => agent.handle(request, stream).await,
        _ => {
            reply::<()>(&mut stream, Err(Fault::new("handle a request", "the sandbox has not started"))).await
        }
    }
}

pub(crate) async fn reply<T: Serialize>(stream: &mut Stream, outcome: Result<T, Fault>) -> io::Result<()> {
    send(stream, &outcome).await
}

async fn relay_connection(mut stream: Stream, connection: Result<TcpStream, Fault>) -> io::Result<()> {
    reply(&mut stream, connection.as_ref().map(drop).map_err(Clone::clone)).await?;
    if let Ok(connection) = connection {
        join(stream, connection).await;
    }
    Ok(())
}

async fn lend(mut stream: Stream, descriptor: Result<OwnedFd, Fault>) -> io::Result<()> {
    reply(&mut stream, descriptor.as_ref().map(AsRawFd::as_raw_fd).map_err(Clone::clone)).await?;
    stream.read(&mut [0]).await.map(drop)
}

impl Agent {
    fn start(start: Start) -> Result<Self, Fault> {
        // Commands are the same user to the kernel; this keeps them out of our memory and descriptors.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).context("hide the agent")?;
        rustix::process::umask(0o022.into());
        // Podman's seccomp profile forbids it. The sandbox then keeps the container's name, which resolves too.
        rustix::system::sethostname(start.hostname.as_bytes()).log_ignored();
        let runtime = tokio::runtime::Handle::current();
        // Mounts and network take about equally long to set up, so they are set up in parallel.
        let (stage, network) = std::thread::scope(|scope| {
            let network = scope.spawn(|| {
                let _in_runtime = runtime.enter();
                Network::start(start.declared_ports_only, start.declared_ports)
            });
            (view::Stage::prepare(start.scratch), network.join())
        });
        let views = Views::new(stage?);
        let network = network.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        // Commands have no capability over this network, and apps do listen on port 80.
        std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").context("open the low ports")?;
        let core = Core { processes: Processes::start(start.oom_events)?, network };
        Ok(Self { views, core, cleanup: CleanupList::default() })
    }

    async fn open(&self, loan: Loan) -> Result<OwnedFd, Fault> {
        let connection = match loan {
            Loan::Dial(port) => network::dial(port).await?,
            Loan::DialPastFaults(port) => network::dial_past_faults(port).await?,
            Loan::Connect(destination) => self.core.network.connect(&destination).await?,
            Loan::Root(id) => {
                let open = || std::fs::File::open("/").map(OwnedFd::from).context("open a view");
                return self.views.get(id)?.with_files(open).await;
            }
        };
        connection.into_std().map(OwnedFd::from).context("lend a connection")
    }

    async fn handle(&self, request: Request, mut stream: Stream) -> io::Result<()> {
        let Self { views, core: core @ Core { processes, .. }, cleanup } = self;
        let host = &mut stream;
        match request {
            Request::CreateView(plan) => {
                // The view is built on a thread of its own, so this one prepares for its first command meanwhile.
                let user = plan.user;
                let prepare = async {
                    match user {
                        Some(user) => processes.prepare_for(user),
                        None => Ok(()),
                    }
                };
                let (view, prepared) = tokio::join!(biased; views.create(plan), prepare);
                reply(host, prepared.and(view)).await
            }
            Request::ReleaseView(id) => reply(host, views.remove(id).await).await,
            Request::CloseView(id, grace) => {
                let close = async {
                    processes.end_all_in(views.get(id)?.identity(), grace).await?;
                    views.discard(id).await
                };
                reply(host, close.await).await
            }
            Request::Spawn(id, spawn) => {
                match views.get(id).and_then(|view| processes.spawn(id, &view, &spawn)) {
                    Ok(started) => started.serve(stream).await,
                    Err(fault) => reply::<()>(host, Err(fault)).await,
                }
            }
            Request::File(id, op) => match views.get(id) {
                Ok(view) => files::handle(Some(view), op, stream).await,
                Err(fault) => reply::<()>(host, Err(fault)).await,
            },
            Request::Lend(loan) => lend(stream, self.open(loan).await).await,
            Request::Snapshot(request) => snapshot::handle(request, views, core, stream).await,
            Request::CleanupList => cleanup.follow(stream).await,
            other => core.handle(other, stream).await,
        }
    }
}

impl Core {
    pub(crate) async fn handle(&self, request: Request, mut stream: Stream) -> io::Result<()> {
        let Self { processes, network } = self;
        let host = &mut stream;
        match request {
            Request::Signal(pid, signal) => reply(host, processes.signal(pid, signal)).await,
            Request::SignalGroup(pid, signal) => reply(host, processes.signal_group(pid, signal)).await,
            Request::Resize(pid, size) => reply(host, processes.resize(pid, size)).await,
            Request::Inspect(pid) => reply(host, processes.activity(pid)).await,
            Request::TakeReads(pid) => reply(host, Ok(processes.take_reads(pid))).await,
            Request::Dial(port) => relay_connection(stream, network::dial(port).await).await,
            Request::DialPastFaults(port) => {
                relay_connection(stream, network::dial_past_faults(port).await).await
            }
            Request::Connect(destination) => {
                relay_connection(stream, network.connect(&destination).await).await
            }
            Request::AcceptOutbound => {
                let (destination, connection) = network.next_outbound().await?;
                reply(host, Ok(destination)).await?;
                join(stream, connection).await;
                Ok(())
            }
            Request::Listen(port) => network.listeners().listen(port, stream).await,
            Request::DivertOutbound => network.listeners().divert_outbound(stream).await,
            Request::Accept => network.listeners().accept(stream).await,
            Request::Callers(port) => reply(host, network::callers(port)).await,
            Request::SetLocalNames(names) => {
                network.set_local_names(names);
                reply(host, Ok(())).await
            }
            Request::ListeningPorts => reply(host, network::listening_ports()).await,
            Request::Intercept(port) => {
                network.intercept(port);
                reply(host, Ok(())).await
            }
            Request::SetFault(port, fault) => reply(host, network.faults().set(port, fault)).await,
            Request::ResetConnections(port) => {
                reply(host, network.faults().reset_connections(port).await).await
            }
            Request::ConnectedUnixSockets => reply(host, network::connected_unix_sockets()).await,
            Request::SetClockOffset(offset) => reply(host, processes.set_clock_offset(offset).await).await,
            Request::Now => reply(host, Ok(processes.now())).await,
            Request::IsComputing if network.faults().is_delaying() => reply(host, Ok(true)).await,
            Request::IsComputing => reply(host, usage::is_computing(processes.traces_clock())).await,
            Request::Usage => reply(host, usage::measure()).await,
            Request::FollowLog(setting) => log::follow(&setting, stream).await,
            Request::KillAll => reply(host, processes.kill_all().await).await,
            _ => {
                reply::<()>(host, Err(Fault::new("handle a request", "that request is for another backend")))
                    .await
            }
        }
    }
}
