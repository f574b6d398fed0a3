//! An emulated machine like most people's own: systemd, cgroup v2, AppArmor and a user's session.

use std::fs;
use std::process::Command;

use super::microvm::Tools;
use super::{Outcome, Project, Run, Tester, repository, tools};

const ASSEMBLE: &str = concat!(include_str!("../apt.sh"), include_str!("assemble.sh"));
/// Runs before the session starts.
const AS_ROOT: &str = "\
set -e
chmod 666 /dev/ttyS0
/opt/apparmor_parser --skip-cache --replace /etc/apparmor.d/sandtest
";
const KERNEL_ARGUMENTS: &str = "console=ttyS0 loglevel=1 panic=-1 reboot=t no_timer_check cryptomgr.notests \
    root=/dev/nvme0n1 rw rootwait systemd.unit=user@1000.service systemd.show_status=error";
/// On the console before each command, and again before its exit code.
const MARK: &str = "@@@";

/// Boots with sandtest installed, and has the user type each command in a copy of `project`.
///
/// The user's shell shares a cgroup that the user may write to, as in a desktop's terminal.
pub fn type_in<const N: usize>(project: &Project, commands: [&str; N]) -> [Outcome; N] {
    let microvm = Tools::of(Tester::Caller);
    let system = tools::cached("desktop", (ASSEMBLE, microvm.kernel_package()), |folder| {
        let mut assemble = Command::new("sh");
        assemble
            .args(["-c", ASSEMBLE, "sh"])
            .arg(microvm.kernel_package())
            .current_dir(folder)
            .run()
            .succeeds();
    });
    let (root, disk) = (project.beside("root"), project.beside("disk"));
    let apparmor = tools::debian_testing("apparmor", "apparmor_parser");
    for (from, to) in [
        (system.join("root"), ""),
        (apparmor.join("root/etc/apparmor.d"), "etc/apparmor.d"),
        (apparmor, "opt"),
        (repository().join("packaging/apparmor-profile"), "etc/apparmor.d/sandtest"),
        (Tester::Caller.binary(&root), "usr/local/bin/sandtest"),
        (project.path().to_owned(), "project"),
    ] {
        let to = root.join(to);
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        Command::new("cp").args(["-RHT", "--preserve=mode"]).args([from, to]).run().succeeds();
    }
    fs::write(root.join("as-root"), AS_ROOT).unwrap();
    let session = commands.map(|command| format!("echo {MARK}; {command}; echo {MARK}$?\n"));
    fs::write(root.join("session"), session.concat()).unwrap();
    let mut mke2fs = Command::new(system.join("unpacked"));
    mke2fs.args(["mke2fs", "-t", "ext4", "-d"]).args([&root, &disk]).arg("4G").run().succeeds();

    let mut qemu = Command::new(microvm.launcher("qemu"));
    qemu.args("-nodefaults -no-reboot -display none -serial stdio -cpu max,la57=off -m 1G".split(' '));
    qemu.args([
        "-drive",
        "file=disk,format=raw,if=none,id=disk,cache=unsafe",
        "-device",
        "nvme,serial=1,drive=disk",
    ]);
    qemu.args(["-append", KERNEL_ARGUMENTS, "-kernel"]).arg(microvm.kernel()).current_dir(project.beside(""));
    outcomes(&qemu.run().succeeds().stdout.replace('\r', ""))
}

fn outcomes<const N: usize>(console: &str) -> [Outcome; N] {
    let outcome = |part: &str| {
        let (said, code) = part.split_once(MARK)?;
        Some(Outcome { code: code.lines().next()?.parse().ok()?, stdout: said.into(), stderr: String::new() })
    };
    let ended = Vec::from_iter(console.split(&format!("{MARK}\n")).skip(1).filter_map(outcome));
    ended.try_into().unwrap_or_else(|_| panic!("the session did not run to its end:\n{console}"))
}
