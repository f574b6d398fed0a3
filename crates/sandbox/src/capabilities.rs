//! What each backend can do. Code above the backends asks this, and never which backend it has.

use sandtest_spec::config::Backend;

/// What a backend can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// What a message calls one of its sandboxes, such as `a pod`.
    pub noun: &'static str,
    /// Whether it runs on this machine. If not, it has none of this machine's cores, programs or images,
    /// and what is cached has to be built here for it.
    pub is_local: bool,
    /// Whether it mounts the host's folders. If not, it gets one copy of each, and no write comes back.
    pub mounts_host_files: bool,
    /// Whether it can catch connections to any address and port. If not, it catches only those that go to
    /// a name, on a declared port.
    pub catches_any_destination: bool,
    /// Whether its commands make their system calls to the host's own kernel.
    pub shares_host_kernel: bool,
    /// Whether a sandbox can be lost for a reason unrelated to its commands.
    pub can_be_evicted: bool,
    /// Whether its processes can be saved, and restored in other sandboxes.
    pub saves_processes: bool,
}

impl Capabilities {
    /// The capabilities of `backend`.
    pub fn of(backend: Backend) -> Self {
        let namespaces = Self {
            noun: "a sandbox",
            is_local: true,
            mounts_host_files: true,
            catches_any_destination: true,
            shares_host_kernel: true,
            can_be_evicted: false,
            saves_processes: true,
        };
        match backend {
            Backend::Namespace => namespaces,
            Backend::Microvm => {
                Self { noun: "a microVM", shares_host_kernel: false, saves_processes: false, ..namespaces }
            }
            Backend::Kubernetes => Self {
                noun: "a pod",
                is_local: false,
                mounts_host_files: false,
                catches_any_destination: false,
                shares_host_kernel: false,
                can_be_evicted: true,
                saves_processes: false,
            },
        }
    }
}
