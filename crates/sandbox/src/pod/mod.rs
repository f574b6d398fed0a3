//! The Kubernetes backend: the agent is the first process of a pod.
//!
//! A pod's writable folders are fixed when it is created, so its first view of an image creates it.
//! Requests that are made before that wait.

mod agent;
mod limits;
mod pack;
mod places;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandtest_kubernetes::{self as kubernetes, HEARTBEAT, Pod, PodConfig};
use sandtest_logging::LogIgnored;
use sandtest_spec::config::Kubernetes;
use sandtest_store::Store;
use sandtest_wire::agent::pod::{self, ARCHIVES, CgroupLimits, FIRST_VIEW, Folder, Overridden, PodView};
use sandtest_wire::agent::{Context, Request, ViewId};
use tokio::io::{BufReader, DuplexStream};
use tokio::sync::{Mutex, SetOnce};
use tokio::time::{sleep, timeout};

use self::agent::Bundle;
use self::pack::Archive;
use self::places::{Contents, Kind};
use self::volumes::Volumes;
use crate::backend::{BackendHandle, ViewRequest};
use crate::{Error, Files, Image, Interception, Limit, Options, Sandbox, User, ViewSpec, WriteMode};

const BUFFER_BYTES: usize = 256 << 10;
/// Only a backstop: the connection to a silent pod times out much sooner.
const REPLY_TIMEOUT: Duration = Duration::from_mins(10);
/// Each pod's owner holds a socket and some locks in the store, and 1,024 would do for a few dozen.
const OPEN_FILES: u64 = 1 << 16;

pub(crate) async fn start(store: &Store, options: &Options, settings: &Kubernetes) -> Result<Sandbox, Error> {
    allow_more_files().context("raise the limit on open files")?;
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    let sandbox = Sandbox::attach(near).await?;
    let backend = PodBackend {
        store: store.clone(),
        options: options.clone(),
        settings: settings.clone(),
        agent: sandbox.clone(),
        stream: Some(far).into(),
        started: SetOnce::new(),
        limits: OnceLock::new(),
        sent: Mutex::default(),
    };
    let interception = Interception::DeclaredPorts { reason: "a pod cannot redirect traffic".to_owned() };
    Ok(sandbox.with_backend(backend, interception))
}

fn allow_more_files() -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(OPEN_FILES.min(maximum.unwrap_or(OPEN_FILES))));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

#[derive(Debug)]
struct PodBackend {
    store: Store,
    options: Options,
    settings: Kubernetes,
    /// A handle that does not keep this backend alive.
    agent: Sandbox,
    /// The agent's end of the stream, until there is a pod to join it to.
    stream: Mutex<Option<DuplexStream>>,
    started: SetOnce<Started>,
    limits: OnceLock<Vec<Limit>>,
    /// The archives that the pod has. While we hold one, no other pod's owner packs it again.
    sent: Mutex<HashMap<String, Arc<Archive>>>,
}

#[derive(Debug)]
struct Started {
    pod: Pod,
    image: String,
    volumes: Volumes,
    bundle: Bundle,
}

impl PodBackend {
    /// Packs the files of a view, and sends those that the pod lacks.
    async fn prepare(&self, sandbox: &Sandbox, request: ViewRequest<'_>) -> Result<PodView, Error> {
        let (base, image, contents) = match request {
            ViewRequest::View(spec) => (None, Some(&spec.image), Contents::of_view(spec)?),
            ViewRequest::Derived(base, changes) => (Some(base), None, Contents::of_derived(changes)?),
        };
        let own_image = image.filter(|image| !image.is_host());
        let pack = try_join_all(contents.places.iter().map(|place| pack::pack(&self.store, &place.tree)));
        let (started, archives) = tokio::try_join!(self.pod_for(own_image, &contents), pack)?;

        let mut pod_view =
            PodView { base, mount_points: started.volumes.mount_points(), ..PodView::default() };
        for (place, archives) in contents.places.iter().zip(&archives) {
            pod_view.folders.push(Folder {
                path: started.volumes.writable_path(place)?,
                archives: archives.iter().map(|archive| archive.name.clone()).collect(),
                shared: matches!(place.kind, Kind::Shared | Kind::ReadOnly),
            });
        }
        for file in contents.files {
            pod_view.files.push((started.volumes.writable_file_path(&file.path)?, file.contents));
        }
        if image.is_some_and(Image::is_host) {
            // This is Postgres's view: its programs come from its mounts, and it runs as `nobody`.
            (pod_view.user, pod_view.launcher) = (Some(User::NOBODY), Some(started.bundle.launcher()?));
        } else {
            pod_view.user = image.map(Image::user);
        }
        self.send(sandbox, archives.into_iter().flatten()).await?;
        Ok(pod_view)
    }

    /// The pod, which the first view of an image starts.
    async fn pod_for(&self, image: Option<&Image>, contents: &Contents) -> Result<&Started, Error> {
        let reference = image.map(places::reference).transpose()?;
        if let Some((image, reference)) = image.zip(reference) {
            let stream = self.stream.lock().await.take();
            if let Some(stream) = stream {
                self.start(image.user(), reference, contents, stream).await?;
            }
        }
        let started = tokio::select! {
            biased;
            started = self.started.wait() => started,
            () = self.agent.ended() => return Err(Error::Backend("the pod did not start".to_owned())),
        };
        match reference {
            Some(other) if other != started.image => Err(places::unsupported(
                format_args!("show {other} beside {}", started.image),
                "it has one image",
            )),
            _ => Ok(started),
        }
    }

    async fn start(
        &self,
        user: User,
        image: &str,
        contents: &Contents,
        stream: DuplexStream,
    ) -> Result<(), Error> {
        let Options { hostname, limits, declared_ports, agent, .. } = &self.options;
        let (bundle, volumes) =
            (Bundle::of(&self.store, agent.as_deref()).await?, Volumes::for_first(contents));
        let asked = limits::ceilings(limits);
        let pod_config = PodConfig {
            settings: self.settings.clone(),
            image: image.to_owned(),
            hostname: hostname.clone(),
            user: if user.uid == 0 { User::NOBODY } else { user },
            volumes: volumes.to_vec(),
            ceilings: asked,
            ports: declared_ports.clone(),
            agent_archive: bundle.archive(),
            agent: bundle.command(),
        };
        let pod = Pod::start(&pod_config, stream).await.map_err(cluster_error)?;
        tokio::spawn(send_heartbeats(self.agent.clone()));
        let shown = ping(&pod, &self.agent).await.map_err(|reason| Error::Lost(io::Error::other(reason)))?;
        self.limits.get_or_init(|| limits::statuses(limits, shown));
        // Only the one caller that took the stream gets here.
        self.started.set(Started { pod, image: image.to_owned(), volumes, bundle }).log_ignored();
        Ok(())
    }

    async fn send(
        &self,
        sandbox: &Sandbox,
        archives: impl Iterator<Item = Arc<Archive>>,
    ) -> Result<(), Error> {
        let mut sent = self.sent.lock().await;
        let new = archives.filter(|archive| !sent.contains_key(&archive.name));
        let new: HashMap<_, _> = new.map(|archive| (archive.name.clone(), archive)).collect();
        let files = Files::new(sandbox.clone(), FIRST_VIEW);
        try_join_all(new.values().map(|archive| upload(&files, archive))).await?;
        sent.extend(new);
        Ok(())
    }
}

impl BackendHandle for PodBackend {
    fn limits(&self) -> &[Limit] {
        self.limits.get().map_or(&[], Vec::as_slice)
    }

    fn exit_reason(&self) -> Option<String> {
        self.started.get()?.pod.eviction().map(str::to_owned)
    }

    fn eviction(&self) -> BoxFuture<'_, Option<String>> {
        Box::pin(async { ping(&self.started.get()?.pod, &self.agent).await.err() })
    }

    fn build_view<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        request: ViewRequest<'a>,
    ) -> BoxFuture<'a, Result<ViewId, Error>> {
        Box::pin(async move {
            let pod_view = self.prepare(sandbox, request).await?;
            sandbox.call(&Request::Pod(pod::Request::CreateView(pod_view))).await
        })
    }

    fn update_copies<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        spec: &'a ViewSpec,
    ) -> BoxFuture<'a, Result<Vec<Overridden>, Error>> {
        Box::pin(async {
            let pod_view = self.prepare(sandbox, ViewRequest::View(spec)).await?;
            sandbox.call(&Request::Pod(pod::Request::UpdateFolders(pod_view))).await
        })
    }

    fn end<'a>(&'a self, _: &'a Sandbox) -> BoxFuture<'a, ()> {
        Box::pin(async {
            self.stream.lock().await.take();
            if let Some(Started { pod, .. }) = self.started.get() {
                // If the agent does not reply, deleting the pod still ends its processes.
                timeout(HEARTBEAT, self.agent.call::<()>(&Request::KillAll)).await.log_ignored();
                pod.delete().await;
            }
        })
    }
}

async fn upload(files: &Files, archive: &Archive) -> Result<(), Error> {
    let source = tokio::fs::File::open(&archive.path).await.context("read an archive")?;
    let destination = files.create(Path::new(ARCHIVES).join(&archive.name), WriteMode::Replace).await?;
    destination.write_from(BufReader::with_capacity(BUFFER_BYTES, source)).await
}

/// Sends the agent its cheapest request. Returns the reply, or why the pod was lost.
async fn ping(pod: &Pod, agent: &Sandbox) -> Result<CgroupLimits, String> {
    let request = Request::Pod(pod::Request::CgroupLimits);
    match timeout(REPLY_TIMEOUT, agent.call(&request)).await {
        Ok(Ok(ceilings)) => Ok(ceilings),
        Ok(Err(error)) => Err(pod.give_up(error).await.to_owned()),
        Err(elapsed) => Err(pod.give_up(elapsed).await.to_owned()),
    }
}

/// Keeps traffic on the stream, since each side takes a long silence to mean that the other is gone.
async fn send_heartbeats(agent: Sandbox) {
    let heartbeat = async {
        loop {
            let request = Request::Pod(pod::Request::CgroupLimits);
            // Only the traffic matters.
            let _ = tokio::join!(timeout(HEARTBEAT, agent.call::<CgroupLimits>(&request)), sleep(HEARTBEAT));
        }
    };
    tokio::select! {
        () = heartbeat => {}
        () = agent.ended() => {}
    }
}

pub(crate) fn cluster_error(error: kubernetes::Error) -> Error {
    match error {
        kubernetes::Error::Lost { .. } => Error::Lost(io::Error::other(error)),
        other => Error::Backend(other.to_string()),
    }
}
