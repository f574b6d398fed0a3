use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;

use futures_util::FutureExt;
use sandtest_sandbox::{
    Backend, Derive, ExtraFile, FileKind, Layer, Mount, MountSource, ProjectWrites, ViewSpec, WriteMode,
    Writes,
};

use super::{Subject, backend, in_pod, sh, sh_fails, unless_in_pod};
use crate::support::skip;

#[tokio::test]
async fn commands_and_the_handle_see_the_same_files() {
    let subject = Subject::start().await;
    let files = subject.view.files();
    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    files.create_dir_all("/tmp/a/b").await.unwrap();
    files.write("/tmp/a/b/big", &bytes).await.unwrap();
    files.create("/tmp/a/b/big", WriteMode::Append).await.unwrap().write_from(&b"!"[..]).await.unwrap();
    files.set_mode("/tmp/a/b/big", 0o640).await.unwrap();
    files.symlink("b/big", "/tmp/a/link").await.unwrap();
    files.copy("/tmp/a", "/tmp/copy").await.unwrap();
    files.rename(subject.path("folder"), "/tmp/moved").await.unwrap();
    let script = "stat -Lc '%s %a' /tmp/copy/link; readlink /tmp/copy/link; cat /tmp/moved/*; ls -A";
    assert_eq!(sh(&subject.view, script).await, "3145729 640\nb/big\ninnerkept.txt\n");

    assert_eq!(files.read("/tmp/a/link", 4 << 20).await.unwrap()[..3 << 20], bytes);
    assert_eq!(files.open("/tmp/a/link", 254, 3).await.unwrap().into_bytes().await.unwrap(), [254, 255, 0]);
    let listed = files.list("/tmp/a").await.unwrap();
    let listed: Vec<_> = listed.iter().map(|entry| (entry.name.as_str(), entry.metadata.kind)).collect();
    assert_eq!(listed, [("b", FileKind::Directory), ("link", FileKind::Symlink)]);
    files.write("/workspace/kept.txt", b"by its other name").await.unwrap();
    assert_eq!(sh(&subject.view, "cat kept.txt").await, "by its other name");
    // In a pod that is a second mount of the project, and elsewhere a link to it.
    let real = if in_pod() { "/workspace/kept.txt".into() } else { subject.path("kept.txt") };
    assert_eq!(files.canonicalize("/workspace/kept.txt").await.unwrap(), real);
    files.remove_all("/tmp/a").await.unwrap();
    sh_fails(&subject.view, "ls /tmp/a").await;
}

#[tokio::test]
async fn errors_have_their_kind_and_lose_nothing() {
    let subject = Subject::start().await;
    let (files, kept, folder) = (subject.view.files(), subject.path("kept.txt"), subject.path("folder"));
    sh(&subject.view, "mkfifo /tmp/pipe").await;
    assert_eq!(files.stat("/missing").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(files.read(&folder, 10).await.unwrap_err().kind(), ErrorKind::IsADirectory);
    assert_eq!(files.read("/tmp/pipe", 10).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(files.read(&kept, 5).await.unwrap_err().kind(), ErrorKind::FileTooLarge);
    assert_eq!(files.remove(&folder).await.unwrap_err().kind(), ErrorKind::DirectoryNotEmpty);
    assert_eq!(
        files.copy(&folder, folder.join("deeper/still")).await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(files.copy(&kept, &kept).await.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(files.read(&kept, 100).await.unwrap(), b"from the host");

    let small = Mount::new("/small", MountSource::Memory(Some(64 << 10)));
    let view = subject.view.derive(&Derive { mounts: vec![small], ..Derive::default() }).await;
    let Some(view) = unless_in_pod(view, "cannot mount /small") else { return };
    assert_eq!(
        view.files().write("/small/file", &vec![0; 4 << 20]).await.unwrap_err().kind(),
        ErrorKind::StorageFull
    );
}

#[tokio::test]
async fn a_kept_layer_carries_every_kind_of_change() {
    let subject = Subject::start().await;
    let layer = Layer::at(subject.project.beside("layer"));
    let mut writing = ViewSpec { writes: Writes::Keep(layer.clone()), ..subject.spec.clone() };
    writing.project.as_mut().unwrap().writes = ProjectWrites::Private(Writes::Keep(layer.clone()));
    writing.files = vec![ExtraFile { path: subject.path("extra"), contents: "not kept".into() }];
    for script in
        ["rm -r kept.txt folder; mkdir folder; echo 1 > folder/new", "test -f extra && echo 2 > ~/file"]
    {
        let Some(view) = unless_in_pod(subject.sandbox.view(&writing).await, "cannot keep a layer") else {
            return;
        };
        sh(&view, script).await;
        view.close(std::time::Duration::ZERO).await.unwrap();
    }
    let reading =
        subject.sandbox.view(&ViewSpec { layers: vec![layer], ..subject.spec.clone() }).await.unwrap();
    assert_eq!(sh(&reading, "find . -type f; cat folder/new ~/file").await, "./folder/new\n1\n2\n");
    assert_eq!(subject.project.read("kept.txt"), "from the host");
}

#[tokio::test]
async fn a_fresh_project_shows_the_hosts_edits_and_keeps_the_rest() {
    let subject = Subject::start().await;
    sh(&subject.view, "cat folder/*; echo changed > kept.txt; echo stays > /tmp/file").await;
    subject.project.write("kept.txt", "edited\n");
    subject.project.write("added.txt", "added\n");
    std::fs::remove_dir_all(subject.path("folder")).unwrap();
    let fresh = Derive { project: subject.spec.project.clone(), ..Derive::default() };
    let view = subject.view.derive(&fresh).await.unwrap();
    assert_eq!(sh(&view, "cat * /tmp/file").await, "added\nedited\nstays\n");
}

#[tokio::test]
async fn the_shortcut_opens_no_more_than_the_agent() {
    let subject = Subject::start().await;
    let (shared, secret) = (subject.project.beside("shared"), subject.project.beside("secret"));
    for file in [&secret, &shared.join("small"), &shared.join("foreign")] {
        subject.project.write(file, "old");
    }
    std::os::unix::fs::symlink(&secret, shared.join("link")).unwrap();
    std::fs::set_permissions(shared.join("foreign"), PermissionsExt::from_mode(0o600)).unwrap();
    let is_foreign = std::os::unix::fs::chown(shared.join("foreign"), Some(4321), Some(4321)).is_ok();
    let source = MountSource::Host(shared.clone());
    let mounts = vec![Mount::new("/open", source.clone()), Mount::new("/closed", source).read_only()];
    let view = subject.view.derive(&Derive { mounts, ..Derive::default() }).await;
    let Some(view) = unless_in_pod(view, "cannot write to the host through /open") else { return };
    let files = view.files().with_shortcut().await.unwrap();
    // Only a read that goes round the agent is done without waiting.
    let has_shortcut = files.read("/open/small", 10).now_or_never().is_some();
    if !matches!(backend(), Backend::Namespace) {
        assert!(!has_shortcut);
    } else if !has_shortcut {
        return skip("the shortcut needs `pidfd_getfd`, and a caller who is not a root with extra groups");
    }

    for contents in [vec![7; 1 << 20], b"n".to_vec()] {
        files.write("/open/small", &contents).await.unwrap();
        assert_eq!(files.read("/closed/small", 1 << 20).await.unwrap(), contents);
    }
    files.write(subject.path("kept.txt"), b"private").await.unwrap();
    assert_eq!(sh(&view, "cat kept.txt /open/small").await, "privaten");
    assert_eq!(subject.project.read("kept.txt"), "from the host");
    assert_eq!(files.write("/closed/small", b"").await.unwrap_err().kind(), ErrorKind::ReadOnlyFilesystem);
    assert_eq!(files.read("/open/small", 0).await.unwrap_err().kind(), ErrorKind::FileTooLarge);
    let climbing = format!("/open/../..{}", secret.display());
    for closed in ["/open/link", &climbing, "/etc/shadow", "/proc/1/environ"] {
        assert!(files.read(closed, 1 << 20).await.is_err(), "{closed}");
    }
    assert_eq!(files.read("/open/foreign", 10).await.is_err(), is_foreign);
}
