//! What the host's processor offers a guest.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use sandtest_wire::agent::Context;

pub(super) const KVM_DEVICE: &str = "/dev/kvm";

/// What runs the guest's instructions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Accelerator {
    /// The processor itself.
    Kvm,
    /// QEMU, because KVM cannot be used for this reason.
    Emulation(String),
}

impl Accelerator {
    /// KVM, if the processor can run a guest and the device really creates a machine.
    pub fn detect() -> Self {
        if crate::switch::KVM_OFF.is_on() {
            return Self::Emulation("SANDTEST_KVM is `off`".to_owned());
        }
        Self::through(Path::new(KVM_DEVICE), &std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default())
    }

    fn through(device: &Path, processor: &str) -> Self {
        // Without these, a paravirtual KVM still creates machines, in which an ordinary kernel hangs.
        if !processor.split_whitespace().any(|flag| ["vmx", "svm"].contains(&flag)) {
            return Self::Emulation("the processor offers neither VT-x nor AMD-V".to_owned());
        }
        let name = device.display();
        let opened = File::options().read(true).write(true).open(device).context(format_args!("open {name}"));
        opened
            .and_then(|device| {
                sandtest_agent::try_kvm(&device).context(format_args!("create a machine with {name}"))
            })
            .map_or_else(|fault| Self::Emulation(fault.to_string()), |()| Self::Kvm)
    }

    /// What to tell a user whose machine is emulated.
    pub fn warning(&self) -> Option<String> {
        let Self::Emulation(reason) = self else { return None };
        Some(format!("the microVM is emulated in software, which is many times slower than KVM: {reason}"))
    }
}

/// How fast the time stamp counter runs. It is measured, because `/proc/cpuinfo` gives the speed of the moment.
pub(super) async fn counter_khz() -> Option<u64> {
    // Take the quickest of several readings, which is the least likely to have been interrupted.
    let reading = || {
        let one = |_| {
            let (before, count) = (Instant::now(), sandtest_agent::time_stamp_counter()?);
            Some((before.elapsed(), before, count))
        };
        (0..5).filter_map(one).min().map(|(_, time, count)| (time, count))
    };
    let (start, first) = reading()?;
    tokio::time::sleep(Duration::from_millis(20)).await;
    let (end, last) = reading()?;
    (u128::from(last.checked_sub(first)?) * 1_000_000 / (end - start).as_nanos()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_opens_is_not_yet_kvm() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (device, flags, reason) in [
            (file.path(), "flags : fpu vmx", "cannot create a machine"),
            (&file.path().join("kvm"), "flags : svm sse", "cannot open"),
            (file.path(), "flags : hypervisor svm_lock", "neither VT-x nor AMD-V"),
        ] {
            let warning = Accelerator::through(device, flags).warning().unwrap();
            assert!(warning.contains("emulated") && warning.contains(reason), "{warning}");
        }
        assert_eq!(Accelerator::Kvm.warning(), None);
    }
}
