//! The rootless backend: the agent is a child of this process, in new namespaces.

mod cgroup;
mod container;
mod remedy;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rustix::fs::MemfdFlags;
use rustix::process::{PidfdFlags, Signal, WaitId, WaitIdOptions};
use sandtest_logging::LogIgnored;
use sandtest_store::{Scratch, Store};
use sandtest_wire::agent::{Context, Request, Start, ViewId, ViewPlan};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

pub(crate) use self::cgroup::{Cgroups, memory_allowance};
pub use self::container::SECCOMP_PROFILE;
pub(crate) use self::container::is_in_container;
pub use self::remedy::remedy;
use crate::backend::BackendHandle;
use crate::{Error, Limit, Options, Sandbox, plan, switch};

/// A process that is stuck in the kernel cannot be killed, and must not hang us too.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn start(store: &Store, options: &Options) -> Result<Sandbox, Error> {
    let (agent, socket, start) = Agent::launch(store, options)?;
    Sandbox::owned(agent, socket, start).await
}

/// The agent's process. Dropping this kills it, and with it the whole sandbox.
#[derive(Debug)]
struct Agent {
    process: Arc<AsyncFd<OwnedFd>>,
    /// Cancelled once it has been reaped and all that it used on the host is removed.
    gone: CancellationToken,
    stderr: File,
    limits: Vec<Limit>,
    uses_host: AtomicBool,
}

impl Agent {
    fn launch(store: &Store, options: &Options) -> Result<(Self, UnixStream, Start), Error> {
        let scratch =
            if options.scratch_on_disk || !tmpfs_can_take_writes() { Some(store.scratch()?) } else { None };
        let cgroups = Cgroups::create(&options.limits);
        let (near, far) = std::os::unix::net::UnixStream::pair().context("create a socket")?;
        let stderr =
            File::from(rustix::fs::memfd_create("agent", MemfdFlags::CLOEXEC).context("create a file")?);
        let start = Start {
            scratch: scratch.as_ref().map(|scratch| scratch.path().to_owned()),
            oom_events: cgroups.oom_events(),
            ..options.start_request()
        };
        let binary = options.agent_binary();
        let pid = sandtest_agent::launch(binary, Some(&start), far.as_fd(), stderr.as_fd(), |pid| {
            cgroups.add_process(pid)
        })
        .map_err(Error::Unavailable)?;
        let process = rustix::process::pidfd_open(pid, PidfdFlags::empty()).context("watch the agent")?;
        let agent = Self {
            process: Arc::new(sandtest_agent::watch(process).context("watch the agent")?),
            gone: CancellationToken::new(),
            stderr,
            limits: cgroups.limits().to_vec(),
            uses_host: AtomicBool::new(scratch.is_some() || !cgroups.is_empty()),
        };
        tokio::spawn(reap(Arc::clone(&agent.process), (scratch, cgroups), agent.gone.clone()));
        let near = near.set_nonblocking(true).and_then(|()| UnixStream::from_std(near));
        Ok((agent, near.context("use a socket")?, start))
    }

    fn kill(&self) {
        // This fails only when it has ended already.
        rustix::process::pidfd_send_signal(&*self.process, Signal::KILL).log_ignored();
    }
}

impl BackendHandle for Agent {
    fn limits(&self) -> &[Limit] {
        &self.limits
    }

    fn process(&self) -> Option<BorrowedFd<'_>> {
        Some(self.process.as_fd())
    }

    /// What the agent printed, which it does only as it fails.
    fn exit_reason(&self) -> Option<String> {
        let mut message = [0; 2048];
        let length = self.stderr.read_at(&mut message, 0).ok().filter(|&length| length > 0)?;
        Some(String::from_utf8_lossy(&message[..length]).trim().to_owned())
    }

    fn create_view<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        plan: ViewPlan,
    ) -> BoxFuture<'a, Result<ViewId, Error>> {
        self.uses_host.fetch_or(plan::keeps_writes(&plan), Ordering::Relaxed);
        Box::pin(sandbox.send_plan(plan))
    }

    /// The kernel takes a while to dismantle namespaces. When they hold nothing that anyone waits
    /// for, it is enough that the agent has killed every process.
    fn end<'a>(&'a self, sandbox: &'a Sandbox) -> BoxFuture<'a, ()> {
        Box::pin(async {
            let kill_all = tokio::time::timeout(KILL_TIMEOUT, sandbox.call::<()>(&Request::KillAll));
            let all_killed = !self.uses_host.load(Ordering::Relaxed) && matches!(kill_all.await, Ok(Ok(())));
            self.kill();
            if !all_killed {
                // What is left after that is swept up by the next run.
                tokio::time::timeout(KILL_TIMEOUT, self.gone.cancelled()).await.log_ignored();
            }
        })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn reap(
    process: Arc<AsyncFd<OwnedFd>>,
    resources: (Option<Scratch>, Cgroups),
    gone: CancellationToken,
) -> io::Result<()> {
    let _gone = gone.drop_guard();
    let _ended = process.readable().await?;
    let reaped = rustix::process::waitid(WaitId::PidFd(process.as_fd()), WaitIdOptions::EXITED);
    tokio::task::spawn_blocking(|| drop(resources)).await?;
    Ok(reaped.map(drop)?)
}

/// A rootless overlay keeps its marks in `user.*` attributes, which tmpfs has since Linux 6.6.
fn tmpfs_can_take_writes() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next(), numbers.next()) >= (Some(6), Some(6)) && !switch::SCRATCH_ON_DISK.is_on()
}
