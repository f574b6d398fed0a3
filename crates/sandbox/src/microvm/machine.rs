//! The virtual machine's make-up, as QEMU's arguments.

use std::path::Path;

use rustix::process::{Resource, getrlimit};
use sandtest_virtiofs::QUEUE_SIZE;
use sandtest_wire::agent::Context;

use super::accelerator::{Accelerator, counter_khz};
use super::guest::{self, Settings};
use super::jail::FILES_SOCKET;
use super::qemu::{AGENT_SOCKET, INITRAMFS, KERNEL};
use crate::{Fault, Limits};

const MIB: u64 = 1 << 20;
/// The kernel needs a table for all of a machine's memory, used or not, so more is not free.
const DEFAULT_MEMORY: u64 = 4096 * MIB;
const KERNEL_MEMORY: u64 = 96 * MIB;
const MAX_DEFAULT_CPUS: u32 = 8;
const MAX_CPUS: u32 = 64;

#[derive(Debug)]
pub(super) struct Machine {
    pub accelerator: Accelerator,
    /// In bytes.
    memory: u64,
    cpus: u32,
    /// How fast the host's time stamp counter runs, which an emulated guest reads too.
    counter_khz: Option<u64>,
    settings: Settings,
}

impl Machine {
    pub(super) async fn plan(limits: &Limits, initramfs: &Path) -> Result<Self, Fault> {
        let initramfs = initramfs.metadata().context(format_args!("read {}", initramfs.display()))?.len();
        let cores = std::thread::available_parallelism()
            .map_or(1, |cores| cores.get().try_into().unwrap_or(u32::MAX));
        let mut machine = Self::new(Accelerator::detect(), limits, initramfs, cores);
        if machine.accelerator != Accelerator::Kvm {
            machine.counter_khz = counter_khz().await;
        }
        Ok(machine)
    }

    fn new(accelerator: Accelerator, limits: &Limits, initramfs_bytes: u64, cores: u32) -> Self {
        let usable = limits.memory.unwrap_or(DEFAULT_MEMORY);
        // The initramfs stays in memory, and is there twice while it is unpacked.
        let memory = usable.saturating_add(usable / 32).max(initramfs_bytes + 64 * MIB);
        let default_cpus = if accelerator == Accelerator::Kvm { cores.min(MAX_DEFAULT_CPUS) } else { 1 };
        let enough_for = |cpus| (1..MAX_CPUS).find(|&count| f64::from(count) >= cpus).unwrap_or(MAX_CPUS);
        Self {
            accelerator,
            memory: memory.saturating_add(initramfs_bytes + KERNEL_MEMORY),
            cpus: limits.cpus.map_or(default_cpus, enough_for),
            counter_khz: None,
            settings: Settings {
                limits: Limits { memory: Some(usable), ..*limits },
                open_files: getrlimit(Resource::Nofile),
            },
        }
    }

    pub(super) fn arguments(&self) -> Vec<String> {
        let (accelerator, processor) = match self.accelerator {
            Accelerator::Kvm => ("kvm", "host"),
            // Five-level paging and the "fast" string copies are slow to emulate.
            Accelerator::Emulation(_) => ("tcg,tb-size=256", "max,la57=off,erms=off,fsrm=off"),
        };
        let memory = self.memory.div_ceil(2 * MIB) * 2;
        let options: [(&str, &str); _] = [
            // The kernel finds its devices through ACPI.
            ("-machine", "microvm,acpi=on,rtc=on,memory-backend=memory"),
            ("-accel", accelerator),
            ("-cpu", processor),
            ("-smp", &self.cpus.to_string()),
            ("-m", &format!("{memory}M")),
            // Shared with the file server. A page is taken when first used, and the balloon gives free ones back.
            ("-object", &format!("memory-backend-memfd,id=memory,size={memory}M,share=on")),
            ("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"),
            ("-nic", "none"),
            ("-display", "none"),
            ("-serial", "stdio"),
            ("-kernel", KERNEL),
            ("-initrd", INITRAMFS),
            ("-append", &self.kernel_arguments()),
            ("-global", "virtio-mmio.force-legacy=false"),
            ("-device", "virtio-balloon-device,free-page-reporting=on"),
            ("-chardev", &format!("socket,id=files,path={FILES_SOCKET}")),
            (
                "-device",
                &format!("vhost-user-fs-device,chardev=files,tag={},queue-size={QUEUE_SIZE}", guest::TAG),
            ),
            ("-chardev", &format!("socket,id=agent,path={AGENT_SOCKET}")),
            ("-device", "virtio-serial-device,max_ports=2"),
            ("-device", "virtserialport,chardev=agent"),
        ];
        let options = options.into_iter().flat_map(|(option, value)| [option, value]);
        ["-nodefaults", "-no-user-config", "-no-reboot"]
            .into_iter()
            .chain(options)
            .map(str::to_owned)
            .collect()
    }

    fn kernel_arguments(&self) -> String {
        // An emulated kernel that times the counter itself on a busy host can hang, or give up on it.
        let clock = self.counter_khz.map(|khz| format!(" tsc_early_khz={khz} tsc=reliable no_timer_check"));
        // Overcommit is on, since a small machine would refuse large mappings that a host grants. The memory
        // limit still applies to the pages that are used.
        format!(
            "console=ttyS0 quiet oops=panic panic=-1 reboot=t swiotlb=noforce cryptomgr.notests rootfstype=ramfs \
             sysctl.vm.overcommit_memory=1 rdinit={}{} {}",
            guest::INIT,
            clock.unwrap_or_default(),
            self.settings,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value<'a>(arguments: &'a [String], option: &str) -> &'a str {
        &arguments[arguments.iter().position(|argument| argument == option).unwrap() + 1]
    }

    #[test]
    fn kvm_changes_only_the_accelerator_and_the_processor() {
        let limits = Limits { cpus: Some(1.5), ..Limits::default() };
        let arguments = |accelerator| Machine::new(accelerator, &limits, 30 * MIB, 16).arguments();
        let (kvm, emulated) = (arguments(Accelerator::Kvm), arguments(Accelerator::Emulation(String::new())));
        let only_kvm: Vec<_> =
            kvm.iter().zip(&emulated).filter(|(a, b)| a != b).map(|(kvm, _)| kvm).collect();
        assert_eq!(only_kvm, ["kvm", "host"]);
        assert_eq!((kvm.len(), value(&kvm, "-smp"), value(&kvm, "-nic")), (emulated.len(), "2", "none"));
    }

    #[test]
    fn a_machine_has_room_for_its_limit_and_for_booting() {
        let size = |accelerator, memory, cpus| {
            let arguments =
                Machine::new(accelerator, &Limits { memory, cpus, processes: None }, 30 * MIB, 16)
                    .arguments();
            format!("{} {}", value(&arguments, "-m"), value(&arguments, "-smp"))
        };
        assert_eq!(size(Accelerator::Kvm, None, None), "4350M 8");
        assert_eq!(size(Accelerator::Emulation(String::new()), None, None), "4350M 1");
        assert_eq!(size(Accelerator::Kvm, Some(8192 * MIB), Some(4.0)), "8574M 4");
        assert_eq!(size(Accelerator::Kvm, Some(1), Some(0.01)), "220M 1");
        assert!(size(Accelerator::Kvm, Some(u64::MAX), Some(65536.0)).ends_with("M 64"));
    }
}
