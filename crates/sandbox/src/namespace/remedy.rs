//! What to do when a machine refuses a sandbox.

use std::path::Path;

use super::container;
use crate::Fault;

/// The profile in the release archive, which is for a binary at [`INSTALLED`].
const APPARMOR_PROFILE: &str = include_str!("../../../../packaging/apparmor-profile");
const INSTALLED: &str = "/usr/local/bin/sandtest";

/// The likeliest fix for `fault` on this machine.
pub fn remedy(fault: &Fault) -> String {
    let binary = std::env::current_exe().unwrap_or_else(|_| INSTALLED.into());
    let read = |path: &str| std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned());
    choose(fault, &binary, std::env::var_os("GITHUB_ACTIONS").is_some(), read)
}

fn choose(fault: &Fault, binary: &Path, in_actions: bool, read: impl Fn(&str) -> Option<String>) -> String {
    let setting = |name: &str| read(&format!("/proc/sys/{}", name.replace('.', "/")));
    let is = |name, value| setting(name).is_some_and(|actual| actual == value);
    let apparmor = "kernel.apparmor_restrict_unprivileged_userns";
    if let Some(advice) = container::under_gvisor(&read) {
        advice
    } else if is("user.max_user_namespaces", "0") {
        "user namespaces are switched off; run\n  sudo sysctl -w user.max_user_namespaces=65536".to_owned()
    } else if is("kernel.unprivileged_userns_clone", "0") {
        "user namespaces are for root only; run\n  sudo sysctl -w kernel.unprivileged_userns_clone=1"
            .to_owned()
    } else if fault.kind() == std::io::ErrorKind::StorageFull && fault.action.contains("namespace") {
        "too many namespaces exist; end some sandboxes, or raise the user.max_*_namespaces settings"
            .to_owned()
    } else if is(apparmor, "1") && in_actions {
        format!(
            "AppArmor restricts user namespaces; add this step before sandtest:\n  - run: sudo sysctl -w {apparmor}=0"
        )
    } else if is(apparmor, "1") {
        let profile = APPARMOR_PROFILE.replace(INSTALLED, &binary.to_string_lossy());
        format!(
            "AppArmor restricts user namespaces. Write this to /etc/apparmor.d/sandtest and run\n\
             `sudo systemctl reload apparmor`. Whatever sits at that path gets the permission, so prefer\n\
             one that only root can change.\n  {}\n\
             Or, for every program on the machine: sudo sysctl -w {apparmor}=0",
            profile.trim_end().replace('\n', "\n  ")
        )
    } else if let Some(flags) = container::flags(&read) {
        flags
    } else if fault.action.contains("overlay") {
        "rootless overlays need Linux 5.12 or newer, and a cache folder on a local file system that is not\n\
         itself an overlay; point SANDTEST_HOME at one (in a container, a volume)"
            .to_owned()
    } else {
        "sandtest needs Linux 5.12 or newer with user namespaces, outside any chroot or seccomp filter that\n\
         forbids them"
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_setting_that_is_in_the_way() {
        let apparmor = ("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1");
        for (action, (file, value), in_actions, expected) in [
            (
                "create namespaces",
                ("/proc/sys/user/max_user_namespaces", "0"),
                false,
                "max_user_namespaces=65536",
            ),
            (
                "create namespaces",
                ("/proc/sys/kernel/unprivileged_userns_clone", "0"),
                false,
                "userns_clone=1",
            ),
            ("map ids", apparmor, false, "profile sandtest \"/opt/sandtest\" flags"),
            ("map ids", apparmor, true, "- run: sudo sysctl"),
            ("create namespaces", ("/.dockerenv", ""), false, "seccomp=seccomp.json"),
            ("mount /proc", ("/.dockerenv", ""), false, "systempaths=unconfined"),
            ("mount an overlay at /", ("/.dockerenv", ""), false, "-v sandtest:/var/lib/sandtest"),
            ("mount /proc", ("/run/.containerenv", ""), false, "unmask=ALL"),
            ("mount an overlay at /", ("/proc/version", "Linux"), false, "SANDTEST_HOME"),
        ] {
            let read = |path: &str| (path == file).then(|| value.to_owned());
            let advice = choose(&Fault::new(action, "denied"), Path::new("/opt/sandtest"), in_actions, read);
            assert!(advice.contains(expected), "{action}: {advice}");
        }
    }
}
