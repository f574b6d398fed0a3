//! The backend with a kernel of its own.
//!
//! ```text
//! host    this process ─── socket ───┐
//!         a namespace sandbox:      QEMU ─── file server ─── the host's half of each view
//! guest                            init ─── agent, in namespaces as anywhere else
//! ```
//!
//! Layers are mounted on the host, and the guest gets only the result. So it can see and change just
//! what a namespace sandbox could, even once its kernel is taken over.

mod accelerator;
mod console;
mod cpio;
mod exports;
mod guest;
mod initramfs;
mod jail;
mod machine;
mod qemu;
mod server;
mod split;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use sandtest_logging::LogIgnored;
use sandtest_store::kernel::Kernel;
use sandtest_store::{Entry, Store};
use sandtest_wire::agent::{Request, Start, ViewId, ViewPlan};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::accelerator::Accelerator;
use self::console::Monitor;
use self::exports::Exports;
pub use self::guest::{INIT, init};
use self::jail::Jail;
use self::machine::Machine;
pub use self::qemu::Qemu;
use crate::backend::BackendHandle;
use crate::{Error, Limit, LimitKind, Limits, Options, Sandbox};

const BOOT_TIMEOUT_VARIABLE: &str = "SANDTEST_BOOT_TIMEOUT";
/// Enough for emulation on a busy machine.
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);
const KVM_ADVICE: &str = "\nIt ran on KVM. If that is at fault, SANDTEST_KVM=off emulates the machine.";
const KILL_TIMEOUT: Duration = Duration::from_secs(15);

/// A running virtual machine. Dropping this ends it.
#[derive(Debug)]
struct Vm {
    /// The namespace sandbox that QEMU and the file server run in.
    outer: Sandbox,
    exports: Exports,
    accelerator: Accelerator,
    limits: Vec<Limit>,
    exit_reason: Arc<OnceLock<String>>,
    shutdown_guard: DropGuard,
    _booted_from: (Kernel, Entry),
}

pub(crate) fn start<'a>(store: &'a Store, options: &'a Options) -> BoxFuture<'a, Result<Sandbox, Error>> {
    Box::pin(async move {
        let (qemu, boot_timeout) = (Qemu::find()?, boot_timeout()?);
        let kernel = Kernel::get(store).await.map_err(|error| Error::Backend(error.to_string()))?;
        let initramfs = initramfs::get(store, &kernel, options.agent_binary()).await?;
        let jail = Jail::start(store, options).await?;
        let outer = jail.sandbox().clone();
        let booted = boot(store, options, jail, &qemu, (kernel, initramfs), boot_timeout).await;
        if booted.is_err() {
            outer.close().await;
        }
        booted
    })
}

async fn boot(
    store: &Store,
    options: &Options,
    jail: Jail,
    qemu: &Qemu,
    (kernel, initramfs): (Kernel, Entry),
    boot_timeout: Duration,
) -> Result<Sandbox, Error> {
    let (files, files_ended) = server::FileServer::start(&jail).await?;
    let archive = initramfs.path().join(initramfs::FILE);
    let machine = Machine::plan(&options.limits, &archive).await?;
    let running = qemu.start(store, &jail, &machine, &kernel.image(), &archive).await?;

    let (booted, shutdown, exit_reason) =
        (CancellationToken::new(), CancellationToken::new(), Arc::default());
    let monitor = Monitor {
        outer: jail.sandbox().clone(),
        boot_timeout,
        booted: booted.clone(),
        shutdown: shutdown.clone(),
        exit_reason: Arc::clone(&exit_reason),
    };
    let stream = monitor.spawn(running, files_ended);
    let advice = if machine.accelerator == Accelerator::Kvm { KVM_ADVICE } else { "" };
    let vm = Vm {
        outer: jail.sandbox().clone(),
        exports: Exports::new(jail, files, store),
        accelerator: machine.accelerator,
        limits: in_force(&options.limits),
        exit_reason,
        shutdown_guard: shutdown.drop_guard(),
        _booted_from: (kernel, initramfs),
    };
    let start = Start { oom_events: Some(guest::OOM_EVENTS.into()), ..options.start_request() };
    let sandbox = Sandbox::owned(vm, stream, start).await;
    booted.cancel();
    sandbox.map_err(|error| match error {
        Error::Lost(reason) => Error::Backend(format!("{reason}{advice}")),
        Error::Unavailable(fault) => {
            Error::Backend(format!("the microVM's kernel does not allow a sandbox: {fault}"))
        }
        other => other,
    })
}

fn boot_timeout() -> Result<Duration, Error> {
    let Some(text) = std::env::var(BOOT_TIMEOUT_VARIABLE).ok().filter(|text| !text.is_empty()) else {
        return Ok(BOOT_TIMEOUT);
    };
    sandtest_spec::parse_duration(&text)
        .map_err(|error| Error::Backend(format!("{BOOT_TIMEOUT_VARIABLE}: {error}")))
}

/// Every requested limit is in force, because a guest that cannot enforce one does not boot.
fn in_force(limits: &Limits) -> Vec<Limit> {
    let asked = [
        limits.memory.map(|_| LimitKind::Memory),
        limits.cpus.map(|_| LimitKind::Cpus),
        limits.processes.map(|_| LimitKind::Processes),
    ];
    asked.into_iter().flatten().map(|kind| Limit { kind, not_in_force: None }).collect()
}

impl BackendHandle for Vm {
    fn limits(&self) -> &[Limit] {
        &self.limits
    }

    fn warnings(&self) -> Vec<String> {
        self.accelerator.warning().into_iter().collect()
    }

    fn exit_reason(&self) -> Option<String> {
        self.exit_reason.get().cloned()
    }

    fn create_view<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        plan: ViewPlan,
    ) -> BoxFuture<'a, Result<ViewId, Error>> {
        Box::pin(self.exports.create_view(sandbox, plan))
    }

    fn view_closed(&self, id: ViewId) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.exports.close_view(id))
    }

    fn end<'a>(&'a self, sandbox: &'a Sandbox) -> BoxFuture<'a, ()> {
        Box::pin(async {
            // What a process wrote to a mapped file reaches the host as it exits. All else is there already.
            tokio::time::timeout(KILL_TIMEOUT, sandbox.call::<()>(&Request::KillAll)).await.log_ignored();
            self.shutdown_guard.token().cancel();
            self.outer.close().await;
        })
    }
}
