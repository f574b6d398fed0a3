use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use sandtest_spec::config::LocalHost;
use sandtest_store::Store;
use sandtest_wire::Client;
use sandtest_wire::agent::pod::Overridden;
use sandtest_wire::agent::{self, Context, Loan, PROTOCOL, Pid, Request, Start, ViewPlan};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_util::either::Either;

use crate::backend::{self, BackendHandle, ViewRequest};
use crate::cleanup::{self, CleanupGuard, CleanupList};
use crate::{
    Destination, Error, Fault, Interception, Limit, Options, Stream, Usage, View, ViewId, ViewSpec, copies,
    plan,
};

/// A TCP connection inside a sandbox: the socket itself where we can have it, else a stream to it.
pub type Connection = Either<TcpStream, Stream>;

/// A private network and process tree. Cheap to clone.
///
/// A sandbox that this process started ends with [`close`](Self::close), with its last handle, or
/// with this process, however that ends.
#[derive(Clone, Debug)]
pub struct Sandbox {
    client: Client,
    /// Absent when another process owns the sandbox.
    backend: Option<Arc<dyn BackendHandle>>,
    /// Where the owner keeps copies of the folders that cannot be layers themselves.
    store: Option<Store>,
    interception: Interception,
    hostname: Arc<str>,
    cleanup: Arc<CleanupList>,
    /// Where an owner in another process leaves the reason for the sandbox's exit.
    exit_reason_file: Option<Arc<Path>>,
}

impl Sandbox {
    /// Starts an empty sandbox.
    pub async fn start(store: &Store, options: &Options) -> Result<Self, Error> {
        Ok(Self { store: Some(store.clone()), ..backend::start(store, options).await? })
    }

    /// Starts the sandbox of the agent that `backend` holds and that speaks on `io`.
    pub(crate) async fn owned(
        backend: impl BackendHandle + 'static,
        io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        start: Start,
    ) -> Result<Self, Error> {
        let mut sandbox = Self::attach(io).await?;
        sandbox.backend = Some(Arc::new(backend));
        sandbox.hostname = start.hostname.as_str().into();
        sandbox.interception = sandbox.call(&Request::Start(start)).await.map_err(|error| match error {
            Error::Refused(fault) => Error::Unavailable(fault),
            other => other,
        })?;
        crate::agent_log::follow(&sandbox).await;
        Ok(sandbox)
    }

    /// Turns an attached handle into the owner's, for an agent that needs no `Start` request.
    #[cfg(feature = "kubernetes")]
    pub(crate) fn with_backend(
        self,
        backend: impl BackendHandle + 'static,
        interception: Interception,
    ) -> Self {
        Self { backend: Some(Arc::new(backend)), interception, ..self }
    }

    /// A handle on a sandbox whose owner [`relay`](Self::relay)s the streams of `io`.
    pub async fn attach(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<Self, Error> {
        let client = Client::connect(io, PROTOCOL).await.map_err(Error::Lost)?;
        let hostname = Options::default().hostname.into();
        Ok(Self {
            client,
            backend: None,
            store: None,
            cleanup: Arc::default(),
            interception: Interception::Everything,
            hostname,
            exit_reason_file: None,
        })
    }

    /// Makes an [`attach`](Self::attach)ed handle look in `file` for its [`exit_reason`](Self::exit_reason).
    #[must_use]
    pub fn with_exit_reason_in(self, file: &Path) -> Self {
        Self { exit_reason_file: Some(file.into()), ..self }
    }

    /// Passes one request of an [`attach`](Self::attach)ed handle to the agent, until its stream ends.
    pub async fn relay(&self, mut stream: Stream) -> io::Result<()> {
        let fault = |error| match error {
            Error::Refused(fault) => fault,
            other => Fault::new("use the sandbox", other),
        };
        match sandtest_wire::receive(&mut stream).await? {
            // Only the owner can bring a plan's folders within the agent's reach, and take them back.
            Request::CreateView(plan) => {
                sandtest_wire::send(&mut stream, &self.create_view(plan).await.map_err(fault)).await?;
            }
            Request::CloseView(id, grace) => {
                sandtest_wire::send(&mut stream, &self.close_view(id, grace).await.map_err(fault)).await?;
            }
            Request::CleanupList => cleanup::execute(self, stream).await,
            Request::Spawn(view, spawn) if spawn.kill_on_drop => {
                let started = self.open::<Pid>(&Request::Spawn(view, spawn)).await.map_err(fault);
                cleanup::relay_process(self, started, stream).await?;
            }
            request => sandtest_wire::join(stream, self.client.open(&request).await?).await,
        }
        Ok(())
    }

    /// Builds a view.
    pub async fn view(&self, spec: &ViewSpec) -> Result<View, Error> {
        let id = self.build_view(ViewRequest::View(spec)).await?;
        Ok(self.view_by_id(ViewId::new(id, spec)))
    }

    /// Brings a pod's copies of the files in `spec` up to date for every view, and keeps what has been written to
    /// them. Only the owner can.
    pub async fn update_copies(&self, spec: &ViewSpec) -> Result<Vec<Overridden>, Error> {
        let not_owned = || Error::Backend("only a sandbox's owner can update its files".into());
        self.backend.as_deref().ok_or_else(not_owned)?.update_copies(self, spec).await
    }

    /// A handle on a view that already exists.
    pub fn view_by_id(&self, id: ViewId) -> View {
        View::new(self.clone(), id)
    }

    /// Connects to a port on the sandbox's loopback, over IPv4 or else IPv6.
    pub async fn dial(&self, port: u16) -> Result<Connection, Error> {
        self.connection(Loan::Dial(port), Request::Dial(port)).await
    }

    /// Connects to a name or an address as a process inside would, so that stubs and `allow` apply.
    pub async fn connect(&self, destination: Destination) -> Result<Connection, Error> {
        self.connection(Loan::Connect(destination.clone()), Request::Connect(destination)).await
    }

    pub(crate) async fn connection(&self, socket: Loan, relayed: Request) -> Result<Connection, Error> {
        Ok(match self.borrow(socket).await? {
            Some(socket) => Either::Left(TcpStream::from_std(socket.into()).context("use a socket")?),
            None => Either::Right(self.open::<()>(&relayed).await?.1),
        })
    }

    /// A descriptor from inside, if the agent is our own child and the kernel lets us copy one.
    pub(crate) async fn borrow(&self, loan: Loan) -> Result<Option<OwnedFd>, Error> {
        let Some(agent) = self.agent_process() else { return Ok(None) };
        let copy = |number| pidfd_getfd(agent, number, PidfdGetfdFlags::empty());
        // A container's seccomp filter may forbid it, which we must know before anything is opened.
        if copy(rustix::stdio::raw_stdout()).is_err() {
            return Ok(None);
        }
        let (number, _held_open) = self.open(&Request::Lend(loan)).await?;
        copy(number).map(Some).map_err(|errno| self.lost(errno.into()))
    }

    /// A pidfd of the agent, if it is a child of this process.
    pub(crate) fn agent_process(&self) -> Option<BorrowedFd<'_>> {
        self.backend.as_deref()?.process()
    }

    /// Has `hosts` lead to the sandbox's own loopback.
    pub async fn set_local_hosts(&self, hosts: &[LocalHost]) -> Result<(), Error> {
        let name = |LocalHost { pattern, .. }: &LocalHost| {
            format!("{}{}", if pattern.subdomains { "." } else { "" }, pattern.host)
        };
        self.call(&Request::SetLocalNames(hosts.iter().map(name).collect())).await
    }

    /// The TCP ports that the sandbox's processes listen on, in order.
    pub async fn listening_ports(&self) -> Result<Vec<u16>, Error> {
        self.call(&Request::ListeningPorts).await
    }

    /// Waits for a process to connect to anything outside. Call it from one loop, and never cancel it.
    pub async fn accept_outbound(&self) -> Result<(Destination, Stream), Error> {
        self.open(&Request::AcceptOutbound).await
    }

    /// What the sandbox's processes have used.
    pub async fn usage(&self) -> Result<Usage, Error> {
        self.call(&Request::Usage).await
    }

    /// Whether any of its threads is running, or waiting for a processor or a disk.
    pub async fn is_computing(&self) -> Result<bool, Error> {
        self.call(&Request::IsComputing).await
    }

    /// Which outgoing connections reach [`accept_outbound`](Self::accept_outbound). Known to the owner only.
    pub fn interception(&self) -> &Interception {
        &self.interception
    }

    /// The limits that were asked for, and whether each is in force. Known to the owner only.
    pub fn limits(&self) -> &[Limit] {
        self.backend.as_deref().map_or(&[], BackendHandle::limits)
    }

    /// What the user should know about how it runs. Known to the owner only.
    pub fn warnings(&self) -> Vec<String> {
        self.backend.as_deref().map(BackendHandle::warnings).unwrap_or_default()
    }

    /// Why a cluster has taken the sandbox away, if it has. Known to the owner only.
    pub async fn eviction(&self) -> Option<String> {
        self.backend.as_deref()?.eviction().await
    }

    /// Waits until the sandbox has ended.
    pub async fn ended(&self) {
        self.client.closed().await;
    }

    /// Why it ended by itself, if the backend knows.
    pub fn exit_reason(&self) -> Option<String> {
        match &self.backend {
            Some(backend) => backend.exit_reason(),
            None => std::fs::read_to_string(self.exit_reason_file.as_ref()?).ok(),
        }
    }

    /// Kills every process and ends the sandbox. Folders that its views wrote to are then free.
    pub async fn close(&self) {
        if let Some(backend) = &self.backend {
            backend.end(self).await;
        }
    }

    pub(crate) async fn build_view(&self, request: ViewRequest<'_>) -> Result<agent::ViewId, Error> {
        match &self.backend {
            Some(backend) => backend.build_view(self, request).await,
            None => self.mount_view(request).await,
        }
    }

    pub(crate) async fn mount_view(&self, request: ViewRequest<'_>) -> Result<agent::ViewId, Error> {
        let plan = match request {
            ViewRequest::View(spec) => plan::view(spec, &self.hostname)?,
            ViewRequest::Derived(base, changes) => plan::derived(base, changes)?,
        };
        match &self.store {
            Some(store) => self.create_view(copies::substitute(store, request, plan).await?).await,
            None => self.create_view(plan).await,
        }
    }

    /// Adds `item` to the cleanup list. Returns `None` for an owner's view, which ends with its owner anyway.
    pub(crate) fn guard(&self, item: agent::CleanupItem) -> Option<CleanupGuard> {
        let is_needed = self.backend.is_none() || matches!(item, agent::CleanupItem::Folder(..));
        is_needed.then(|| self.cleanup.add(item, &self.client))
    }

    pub(crate) async fn create_view(&self, plan: ViewPlan) -> Result<agent::ViewId, Error> {
        match &self.backend {
            Some(backend) => backend.create_view(self, plan).await,
            None => self.send_plan(plan).await,
        }
    }

    /// Gives the agent a plan as it is.
    pub(crate) async fn send_plan(&self, plan: ViewPlan) -> Result<agent::ViewId, Error> {
        self.call(&Request::CreateView(plan)).await
    }

    pub(crate) async fn close_view(&self, id: agent::ViewId, grace: Duration) -> Result<(), Error> {
        self.call::<()>(&Request::CloseView(id, grace)).await?;
        match &self.backend {
            Some(backend) => backend.view_closed(id).await,
            None => Ok(()),
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        self.open(request).await.map(|(reply, _)| reply)
    }

    /// Sends a request, and returns its reply with the stream that may carry more.
    pub(crate) async fn open<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Stream), Error> {
        let mut stream = self.client.open(request).await.map_err(|error| self.lost(error))?;
        Ok((self.reply(&mut stream).await?, stream))
    }

    pub(crate) async fn reply<T: DeserializeOwned>(&self, stream: &mut Stream) -> Result<T, Error> {
        let reply: Result<T, Fault> =
            sandtest_wire::receive(stream).await.map_err(|error| self.lost(error))?;
        Ok(reply?)
    }

    /// Explains a broken stream with the reason for the agent's exit, if it gave one.
    pub(crate) fn lost(&self, error: io::Error) -> Error {
        let ended = matches!(error.kind(), io::ErrorKind::ConnectionAborted | io::ErrorKind::UnexpectedEof);
        match self.exit_reason() {
            Some(reason) => Error::Lost(io::Error::new(error.kind(), reason)),
            None if ended => Error::Lost(io::Error::new(error.kind(), "it was stopped or killed")),
            None => Error::Lost(error),
        }
    }
}
