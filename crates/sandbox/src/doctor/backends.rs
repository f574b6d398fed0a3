//! The checks for the backends that need more than namespaces.

use crate::microvm::{Accelerator, Qemu};
use crate::{Capture, Command, Image, Interception, Options, Sandbox, ViewSpec};
use sandtest_spec::config::Backend;
use sandtest_store::images::{self, Pull, Source};
use sandtest_store::kernel::Kernel;
use sandtest_store::{Progress, Store};

use super::{COMMAND_TIMEOUT, Finding, Health};
use sandtest_spec::Config;

const QEMU_FIX: &str =
    "Debian, Ubuntu: sudo apt install qemu-system-x86\nFedora: sudo dnf install qemu-system-x86";
const KVM_FIX: &str = "join the group that owns /dev/kvm, and turn on virtualisation in the firmware, or nested \
                       virtualisation if this is a virtual machine";
const KERNEL_FIX: &str =
    "let sandtest reach a Debian mirror once, or set SANDTEST_KERNEL to a kernel's vmlinuz";
const BOOT_FIX: &str = "try without SANDTEST_KERNEL and SANDTEST_QEMU, and with SANDTEST_KVM=off";
const FILTER_FIX: &str = "give the guest a kernel with nf_tables, nft_chain_nat and nft_redir";
const IMAGE_FIX: &str =
    "set `image` under [sandbox] to one in a registry that this machine and the nodes can reach";
const POD_LIMIT_FIX: &str = "ask whoever runs the cluster, or remove the limit from [sandbox]";
const POD_FIX: &str = "check your kubeconfig, and [kubernetes] in sandtest.toml";
const BUILD_FIX: &str = "install sandtest again, with its default features";

pub(super) async fn check(
    config: &Config,
    store: &Store,
    findings: &mut Vec<Finding>,
) -> Result<(), Finding> {
    match config.sandbox.backend {
        Backend::Namespace => Ok(()),
        Backend::Microvm => check_microvm(&Options::for_config(config), store, findings).await,
        Backend::Kubernetes => check_pod(config, store, findings).await,
    }
}

async fn check_microvm(options: &Options, store: &Store, findings: &mut Vec<Finding>) -> Result<(), Finding> {
    findings.push(Finding::ok("QEMU", Qemu::find().map_err(fault("QEMU", QEMU_FIX))?.path().display()));
    findings.push(match Accelerator::detect().warning() {
        None => Finding::ok("KVM", "it creates a machine"),
        Some(warning) => Finding::not_ok(Health::Warning, "KVM", warning, KVM_FIX),
    });
    let kernel = Kernel::get(store).await.map_err(fault("guest kernel", KERNEL_FIX))?;
    findings.push(Finding::ok("guest kernel", kernel.release()));

    let sandbox = Sandbox::start(store, options).await.map_err(fault("microVM", BOOT_FIX))?;
    let ran = async {
        let view = sandbox.view(&ViewSpec::new(Image::host_system())).await?;
        view.output(Command::new(["uname", "-r"]), Capture::within(COMMAND_TIMEOUT)).await
    };
    let ran = ran.await;
    sandbox.close().await;
    let output = ran.map_err(fault("microVM", BOOT_FIX))?;
    if !output.success() {
        return Err(fault("microVM", BOOT_FIX)(format!(
            "`uname` {}: {}",
            output.exit,
            output.stderr.text().trim()
        )));
    }
    findings.push(Finding::ok("microVM", format!("a command ran on Linux {}", output.stdout.text().trim())));
    if let Interception::DeclaredPorts { reason } = sandbox.interception() {
        findings.push(Finding::not_ok(Health::Warning, "interception in the microVM", reason, FILTER_FIX));
    }
    Ok(())
}

/// Uses only the agent's file operations, since the image may have no program that we know of.
async fn check_pod(config: &Config, store: &Store, findings: &mut Vec<Finding>) -> Result<(), Finding> {
    Options::for_config(config).check_built().map_err(fault("pod", BUILD_FIX))?;
    let source = match (&config.sandbox.image, &config.kubernetes.helper_image) {
        (Source::Registry(reference), _) | (_, Some(reference)) => Source::Registry(reference.clone()),
        (other, None) => return Err(fault("image", IMAGE_FIX)(format!("a pod cannot run `{other}`"))),
    };
    let stored = images::resolve(store, &source, Pull::IfMissing, &Progress::silent()).await;
    let stored = stored.map_err(fault("image", IMAGE_FIX))?;
    let image = match &stored {
        Some(stored) => Image::stored(stored, None).map_err(fault("image", IMAGE_FIX))?,
        None => Image::host_system(),
    };
    findings.push(Finding::ok("image", &source));

    let sandbox = Sandbox::start(store, &Options::for_config(config)).await.map_err(fault("pod", POD_FIX))?;
    let release = async {
        let files = sandbox.view(&ViewSpec::new(image)).await?.files();
        // A file in `/proc` reports a size of 0, so read a copy of it.
        files.copy("/proc/sys/kernel/osrelease", "/tmp/release").await?;
        files.read("/tmp/release", 1 << 10).await
    };
    let release = release.await;
    sandbox.close().await;
    let release = release.map_err(fault("pod", POD_FIX))?;
    findings.push(Finding::ok("pod", format!("one ran on Linux {}", release.trim_ascii().escape_ascii())));
    findings.extend(sandbox.limits().iter().filter(|limit| limit.not_in_force.is_some()).map(|limit| {
        Finding::not_ok(Health::Warning, &format!("{} limit in the pod", limit.kind), limit, POD_LIMIT_FIX)
    }));
    Ok(())
}

fn fault<E: ToString>(check: &str, fix: &str) -> impl FnOnce(E) -> Finding {
    move |error| Finding::not_ok(Health::Fault, check, error, fix)
}
