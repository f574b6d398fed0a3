use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandtest_kubernetes::Medium;
use sandtest_store::images::{self, Pull, Source};
use sandtest_store::{Progress, Store};
use tempfile::TempDir;

use super::pack::{Tree, pack};
use super::places::Contents;
use super::volumes::Volumes;
use crate::{ExtraFile, Image, Layer, Mount, MountSource, Project, ProjectWrites, ViewSpec, Writes};

/// A name that ends in `/` is a folder.
fn folder_with(files: &[&str]) -> TempDir {
    let top = TempDir::new().unwrap();
    for name in files {
        let (folder, file) = name.rsplit_once('/').unwrap_or(("", name));
        fs::create_dir_all(top.path().join(folder)).unwrap();
        if !file.is_empty() {
            fs::write(top.path().join(name), name).unwrap();
        }
    }
    top
}

async fn view_of(top: &Path) -> ViewSpec {
    fs::create_dir_all(top.join("image/etc")).unwrap();
    fs::write(top.join("image/etc/passwd"), "root:x:0:0::/root:/bin/sh\n").unwrap();
    let (store, source) = (Store::at(&top.join("store")).unwrap(), Source::Folder(top.join("image")));
    let image = images::resolve(&store, &source, Pull::Never, &Progress::silent()).await.unwrap().unwrap();
    let project = Project {
        only_at_workspace: false,
        path: "/home/me/app".into(),
        hide: Vec::new(),
        writes: ProjectWrites::Private(Writes::Discard),
    };
    ViewSpec { project: Some(project), ..ViewSpec::new(Image::stored(&image, None).unwrap()) }
}

#[tokio::test]
async fn a_pod_gets_as_few_volumes_as_hold_its_first_view() {
    let top = folder_with(&["image/etc/ssl/certs/", "image/home/me/", "image/root/", "data/"]);
    fs::set_permissions(top.path().join("image/home/me"), fs::Permissions::from_mode(0o700)).unwrap();
    let mut spec = view_of(top.path()).await;
    let file = |path: &str| ExtraFile { path: path.into(), contents: String::new() };
    spec.files = vec![file("/etc/ssl/certs/roots.pem"), file("/run/sandtest/ca.pem")];
    spec.mounts = vec![
        Mount::new("/run/postgresql", MountSource::Shared("socket".into())),
        Mount::new("/root/data", MountSource::Host(top.path().join("data"))).read_only(),
    ];
    let volumes = Volumes::for_first(&Contents::of_view(&spec).unwrap());
    let expected =
        ["/etc/ssl/certs", "/home/me", "/home/me/app", "/root", "/root/data", "/run", "/tmp", "/var/tmp"];
    assert_eq!(volumes.mount_points(), expected.map(PathBuf::from));
    assert_eq!(volumes.to_vec()[4].medium, Medium::ReadOnly);
    assert_eq!(
        volumes.writable_file_path(Path::new("/root/data/x")).unwrap(),
        Path::new("/sandtest/volumes/4/x")
    );
    assert!(
        volumes
            .writable_file_path(Path::new("/etc/motd"))
            .unwrap_err()
            .to_string()
            .contains("replace /etc/motd")
    );
}

#[tokio::test]
async fn a_layer_must_lie_in_what_a_pod_gets_a_copy_of() {
    for (change, refused) in [
        ("root/.cache/pip/x", None),
        ("home/me/app/", None),
        ("usr/bin/", None),
        ("usr/bin/tool", Some("/usr/bin/tool")),
        ("data/", Some("/data")),
    ] {
        let top = folder_with(&["image/usr/bin/", &format!("layer/root/{change}")]);
        let spec =
            ViewSpec { layers: vec![Layer::at(top.path().join("layer"))], ..view_of(top.path()).await };
        let message = Contents::of_view(&spec).err().map(|error| error.to_string());
        let named = message.as_deref().and_then(|text| text.split_once("wrote to ")?.1.split(':').next());
        assert_eq!(named, refused, "{change}: {message:?}");
    }
}

#[tokio::test]
async fn each_layer_is_packed_once_with_only_what_shows_of_it() {
    let top = folder_with(&[
        "low/kept",
        "low/covered",
        "low/.env",
        "low/venv/old",
        "low/inner/x",
        "high/covered",
        "high/venv/new",
    ]);
    let (store, at) = (Store::at(&top.path().join("store")).unwrap(), |name| top.path().join(name));
    let tree = Tree {
        hidden: vec![at("low/.env"), at("low/venv")],
        left_out: vec!["inner".into()],
        ..Tree::of(vec![at("low"), at("high")])
    };
    let first = pack(&store, &tree).await.unwrap();
    let names = first.iter().map(|archive| {
        let mut archive =
            tar::Archive::new(zstd::Decoder::new(fs::File::open(&archive.path).unwrap()).unwrap());
        let entries =
            archive.entries().unwrap().map(|entry| entry.unwrap().path().unwrap().display().to_string());
        entries.collect::<Vec<_>>().join(" ")
    });
    assert_eq!(names.collect::<Vec<_>>(), ["kept", "covered venv venv/new"]);

    fs::write(at("low/kept"), "edited").unwrap();
    let second = pack(&store, &tree).await.unwrap();
    assert!(first[0].name != second[0].name && first[1].path == second[1].path);
}
