//! What a container must be started with, so that sandboxes can run in it.

/// A seccomp profile for Docker that allows what sandboxes need.
pub const SECCOMP_PROFILE: &str = include_str!("../../../../deploy/container/seccomp.json");

/// The file that each engine puts into its containers.
const DOCKER_MARK: &str = "/.dockerenv";
const PODMAN_MARK: &str = "/run/.containerenv";

const DOCKER: &str = "save the seccomp profile outside the container, with\n  \
    sandtest doctor --seccomp-profile > seccomp.json\n\
    and start the container with\n  \
    --security-opt seccomp=seccomp.json --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined -v sandtest:/var/lib/sandtest";
const PODMAN: &str = "start the container with\n  --security-opt unmask=ALL -v sandtest:/var/lib/sandtest";
const GVISOR: &str = "this is gVisor, on which sandtest has never run: it lacks system calls that a sandbox needs, \
    and no flag\nadds them; use the engine's usual runtime, such as with --runtime runc";
/// gVisor gives this date as that of its kernel's build, whatever the host.
const GVISOR_BUILD: &str = "#1 SMP Sun Jan 10 15:06:54 PST 2016";

pub(crate) fn is_in_container() -> bool {
    [DOCKER_MARK, PODMAN_MARK].into_iter().any(|mark| std::path::Path::new(mark).exists())
}

/// The advice for gVisor, if that is what this runs on.
pub(super) fn under_gvisor(read: &impl Fn(&str) -> Option<String>) -> Option<String> {
    read("/proc/version")?.contains(GVISOR_BUILD).then(|| GVISOR.to_owned())
}

/// All the flags at once, because each one only shows the lack of the next. `None` outside a container.
pub(super) fn flags(read: &impl Fn(&str) -> Option<String>) -> Option<String> {
    let advice = if read(PODMAN_MARK).is_some() {
        PODMAN
    } else if read(DOCKER_MARK).is_some() {
        DOCKER
    } else {
        return None;
    };
    Some(format!("{advice}\nwhich weakens the container's own isolation"))
}
