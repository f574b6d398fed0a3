//! Environment variables that each accept one value, which forces a fallback in place of the default mechanism.

pub(crate) const INTERCEPT_PORTS: Switch = Switch { variable: "SANDTEST_INTERCEPT", value: "ports" };
pub(crate) const KVM_OFF: Switch = Switch { variable: "SANDTEST_KVM", value: "off" };
pub(crate) const SCRATCH_ON_DISK: Switch = Switch { variable: "SANDTEST_SCRATCH", value: "disk" };

pub(crate) struct Switch {
    variable: &'static str,
    value: &'static str,
}

impl Switch {
    pub fn is_on(&self) -> bool {
        std::env::var_os(self.variable).is_some_and(|set| set == self.value)
    }
}

/// A warning for each `SANDTEST_` switch with a value that does nothing, since its user believes otherwise.
pub fn switch_warnings() -> impl Iterator<Item = String> {
    [INTERCEPT_PORTS, KVM_OFF, SCRATCH_ON_DISK].into_iter().filter_map(|Switch { variable, value }| {
        let set = std::env::var_os(variable).filter(|set| !set.is_empty() && set != value)?;
        Some(format!("{variable}={} has no effect; its one value is `{value}`", set.display()))
    })
}
