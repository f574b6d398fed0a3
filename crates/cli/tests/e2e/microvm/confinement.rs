//! What holds on the host's side, whatever happens in the guest.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Stdio;

use sandtest_sandbox::{Capture, Command, Image, Mount, MountSource, Options, Sandbox, ViewSpec};
use sandtest_store::Store;

use super::{Subject, family, named};
use crate::support::{PATIENCE, Project, Run, Tester, wait_until};

/// Waits for a line before each step.
const STEPS: &str = r#"
test ! -s .env && test "$(cat /data/file)" = data && test "$(nproc)" = 1 || exit
echo ready; read line
perl -e '$| = 1; my $text = "x"; $text x= 200 << 20; print "grown\n"; <STDIN>'
perl -MTime::HiRes=time -e 'my ($start, $used) = (time, times); 1 until (times)[0] > $used + 1; print time - $start > 1.5 ? "held\n" : "free\n"'
read line
"#;

fn status(pid: u32, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().to_owned()
}

/// The top of each export. The file server has nothing else to start from.
fn exports(server: u32) -> Vec<PathBuf> {
    let descriptors = fs::read_dir(format!("/proc/{server}/fd")).unwrap().map(|entry| entry.unwrap().path());
    descriptors
        .filter(|path| fs::read_link(path).is_ok_and(|target| target.to_string_lossy().ends_with("-share")))
        .collect()
}

#[test]
#[ignore = "tier: qemu"]
fn qemu_and_the_file_server_hold_only_what_the_sandbox_may_have() {
    let config = "writes = 'shared'\nmounts = ['../data:/data:ro']\nmemory = '2GiB'\ncpus = 0.5";
    let subject = Subject::configured(Tester::Caller, config);
    let project = &subject.project;
    for (file, text) in [(".env", "secret"), ("../data/file", "data"), ("../home/key", "secret")] {
        project.write(file, text);
    }
    let mut command = subject.command(&["run", "--", "sh", "-c", STEPS]);
    let mut running = command.env("HOME", project.beside("home")).start_with(Stdio::piped());
    running.wait_for_text("ready");
    let processes = family(running.child.id());
    let (qemu, server) = (named(&processes, "qemu-system"), named(&processes, "sandtest-files"));

    let filters = |pid| status(pid, "Seccomp_filters").parse::<u32>().unwrap();
    assert!(
        filters(std::process::id()) < filters(server) && filters(server) < filters(qemu),
        "ours, and QEMU's own"
    );
    assert_eq!(status(qemu, "CapEff"), "0000000000000000");
    assert_eq!(
        fs::write(format!("/proc/{qemu}/root/tmp/new"), "").unwrap_err().kind(),
        ErrorKind::ReadOnlyFilesystem
    );
    for pid in [qemu, server] {
        for path in [project.path().join(".env"), project.beside("home/key"), project.beside("data/file")] {
            assert!(!PathBuf::from(format!("/proc/{pid}/root{}", path.display())).exists());
        }
        let devices = fs::read_to_string(format!("/proc/{pid}/net/dev")).unwrap();
        assert!(
            !devices.contains("eth")
                && fs::read_to_string(format!("/proc/{pid}/net/route")).unwrap().lines().count() < 2
        );
    }

    let exports = exports(server);
    let holding = |name: &str| exports.iter().map(|export| export.join(name)).find(|path| path.exists());
    assert_eq!(fs::read(holding(".env").unwrap()).unwrap(), b"");
    assert_eq!(fs::write(holding("file").unwrap(), "").unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
    assert_eq!(holding("key"), None);
    assert_eq!(fs::read(holding("shadow").unwrap()).unwrap_err().kind(), ErrorKind::PermissionDenied);

    let taken_mib = || status(qemu, "RssShmem").parse::<u64>().unwrap() >> 10;
    let mut next_step = {
        let mut stdin = running.child.stdin.take().unwrap();
        move || writeln!(stdin).unwrap()
    };
    assert!(taken_mib() < 512, "{} MiB of 2 GiB", taken_mib());
    next_step();
    running.wait_for_text("grown");
    let grown = taken_mib();
    next_step();
    wait_until("memory to be given back", || taken_mib() < grown - 100);
    next_step();
    running.finish().prints("ready\ngrown\nheld\n");
}

/// This is how QEMU gets `/dev/kvm`.
#[tokio::test]
#[ignore = "tier: qemu"]
async fn a_device_opens_only_if_it_is_mounted_as_one() {
    let store = Store::at(Project::new(&[]).home()).unwrap();
    let options = Options { agent: Some(env!("CARGO_BIN_EXE_sandtest").into()), ..Options::default() };
    let mounts = vec![
        Mount::new("/dev/given", MountSource::Device("/dev/zero".into())).read_only(),
        Mount::new("/dev/plain", MountSource::Host("/dev/zero".into())),
    ];
    let sandbox = Sandbox::start(&store, &options).await.unwrap();
    let view = sandbox.view(&ViewSpec { mounts, ..ViewSpec::new(Image::host_system()) }).await.unwrap();
    let script = Command::shell("true <> /dev/given && echo opened; true <> /dev/plain");
    let output = view.output(script, Capture::within(PATIENCE)).await.unwrap();
    assert_eq!(output.stdout.text(), "opened\n");
    assert!(output.stderr.text().contains("Permission denied"), "{}", output.stderr.text());
}
