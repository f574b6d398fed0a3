use sandtest_sandbox::{Command, Derive, Mount, MountSource, User};

use super::{Subject, output, sh, sh_fails, unless_in_pod};

#[tokio::test]
async fn every_namespace_is_its_own() {
    let Subject { view, .. } = &Subject::start().await;
    // Another kernel may give its namespaces the same numbers.
    let boot = "/proc/sys/kernel/random/boot_id";
    for namespace in ["user", "pid", "mnt", "net", "ipc", "uts"] {
        let path = format!("/proc/self/ns/{namespace}");
        let ours =
            std::fs::read_to_string(boot).unwrap() + std::fs::read_link(&path).unwrap().to_str().unwrap();
        assert_ne!(sh(view, &format!("cat {boot} && readlink {path}")).await.trim(), ours);
    }
    assert_eq!(sh(view, "uname -n; ls /sys/class/net | grep -x lo").await, "sandbox\nlo\n");
    assert_eq!(
        sh(view, "grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status").await,
        "NoNewPrivs:\t1\nSeccomp:\t2\n"
    );
}

#[tokio::test]
async fn even_its_root_cannot_loosen_a_view() {
    let subject = Subject::start().await;
    subject.project.write(subject.project.beside("data/file"), "as it was");
    let data = Mount::new("/data", MountSource::Host(subject.project.beside("data"))).read_only();
    let view = subject.view.derive(&Derive { mounts: vec![data], ..Derive::default() }).await;
    let view = unless_in_pod(view, "cannot mount /data");
    let on_the_mount = [
        ("echo changed > /data/file", "Read-only file system"),
        ("mount -o remount,rw,bind /data", "not implemented"),
        ("umount /data", "not implemented"),
        ("unshare --user --mount true", "not implemented"),
    ];
    let anywhere = [
        ("cat /proc/sys/net/ipv4/ip_forward > /proc/sys/net/ipv4/ip_forward", "Read-only file system"),
        ("touch /usr/planted", "Read-only file system"),
        ("ls /proc/1/root/", "Permission denied"),
        ("readlink -v /proc/1/fd/0", "Permission denied"),
    ];
    for (script, reason) in on_the_mount.into_iter().filter(|_| view.is_some()).chain(anywhere) {
        let done =
            output(view.as_ref().unwrap_or(&subject.view), Command::shell(script).user(User::ROOT)).await;
        assert!(!done.success() && done.stderr.text().contains(reason), "{script}: {}", done.stderr.text());
    }
    assert_eq!(subject.project.read(subject.project.beside("data/file")), "as it was");
}

#[tokio::test]
async fn no_link_leads_the_agent_to_the_host() {
    let subject = Subject::start().await;
    let outside = subject.project.beside("outside");
    subject.project.write(outside.join("file"), "planted");
    let (view, files) = (&subject.view, subject.view.files());
    for (link, way) in [("/tmp/plain", ""), ("/tmp/up", "../../.."), ("/tmp/magic", "/proc/1/root")] {
        files.symlink(format!("{way}{}", outside.display()), link).await.unwrap();
        assert!(files.read(format!("{link}/file"), 100).await.is_err(), "{link}");
        assert!(files.write(format!("{link}/new"), b"").await.is_err(), "{link}");
        assert!(view.spawn(Command::new(["true"]).cwd(link)).await.is_err(), "{link}");
        let mounts = vec![Mount::new(format!("{link}/made"), MountSource::Memory(None))];
        assert!(view.derive(&Derive { mounts, ..Derive::default() }).await.is_err(), "{link}");
    }
    assert_eq!(std::fs::read_dir(outside).unwrap().count(), 1);
}

#[tokio::test]
async fn writes_and_hidden_files_stay_on_their_side() {
    let subject = Subject::start().await;
    sh(&subject.view, "test ! -e .env && echo changed > kept.txt && rm -r folder && touch new").await;
    assert_eq!(subject.project.read("kept.txt"), "from the host");
    assert!(subject.path("folder/inner.txt").exists() && !subject.path("new").exists());
    let other = match unless_in_pod(subject.sandbox.view(&subject.spec).await, "give a second view its own") {
        Some(beside) => beside,
        None => {
            subject.view.close(std::time::Duration::ZERO).await.unwrap();
            subject.sandbox.view(&subject.spec).await.unwrap()
        }
    };
    assert_eq!(sh(&other, "cat kept.txt").await, "from the host");
    other.close(std::time::Duration::ZERO).await.unwrap();
}

#[tokio::test]
async fn a_frozen_view_writes_only_where_it_is_let() {
    let subject = Subject::start().await;
    let open = Mount::new(subject.path("folder"), MountSource::Base(subject.path("folder")));
    let view =
        subject.view.derive(&Derive { read_only: true, mounts: vec![open], ..Derive::default() }).await;
    let Some(view) = unless_in_pod(view, "cannot make a view read-only") else { return };
    assert!(sh_fails(&view, "touch new || touch /tmp/new").await.contains("Read-only"));
    assert!(view.files().write(subject.path("new"), b"").await.is_err());
    sh(&view, "echo shared > folder/new; echo > /dev/null").await;
    assert_eq!(sh(&subject.view, "cat folder/new; touch new").await, "shared\n");
}
