//! The checks for the backends that need more than namespaces.

use sandtest_sandbox::microvm::{Accelerator, Qemu};
use sandtest_sandbox::{Capture, Command, Image, Interception, Options, Sandbox, ViewSpec};
use sandtest_spec::config::Backend;
use sandtest_store::Store;
use sandtest_store::kernel::Kernel;

use super::{COMMAND_TIMEOUT, Finding, Health};
use crate::Plan;

const QEMU_FIX: &str =
    "Debian, Ubuntu: sudo apt install qemu-system-x86\nFedora: sudo dnf install qemu-system-x86";
const KVM_FIX: &str = "join the group that owns /dev/kvm, and turn on virtualisation in the firmware, or nested \
                       virtualisation if this is a virtual machine";
const KERNEL_FIX: &str =
    "let sandtest reach a Debian mirror once, or set SANDTEST_KERNEL to a kernel's vmlinuz";
const BOOT_FIX: &str = "try without SANDTEST_KERNEL and SANDTEST_QEMU, and with SANDTEST_KVM=off";
const FILTER_FIX: &str = "give the guest a kernel with nf_tables, nft_chain_nat and nft_redir";
const POD_FIX: &str = "check your kubeconfig, and [kubernetes] in sandtest.toml";

pub(super) async fn check(plan: &Plan, store: &Store, findings: &mut Vec<Finding>) -> Result<(), Finding> {
    match plan.config.sandbox.backend {
        Backend::Namespace => Ok(()),
        Backend::Microvm => check_microvm(&plan.sandbox_options(), store, findings).await,
        Backend::Kubernetes => {
            Sandbox::start(store, &plan.sandbox_options())
                .await
                .map_err(fault("pod", POD_FIX))?
                .close()
                .await;
            findings.push(Finding::ok("pod", "one can be started"));
            Ok(())
        }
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

fn fault<E: ToString>(check: &str, fix: &str) -> impl FnOnce(E) -> Finding {
    move |error| Finding::not_ok(Health::Fault, check, error, fix)
}
