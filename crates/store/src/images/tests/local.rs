use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{Blobs, digest, get};
use crate::images::layers::MAX_FOLDERS;
use crate::images::{Fault, Pull};
use crate::tests::new_store;
use crate::unpack::tests::{archive, mounted};

/// Writes a layout with an image for each tag, and returns `oci:DIR`.
fn write_layout(dir: &Path, images: &[(&str, &[Vec<u8>])]) -> String {
    let mut blobs = Blobs::default();
    let tagged = |(tag, layers): &(&str, &[Vec<u8>])| {
        let mut manifest = blobs.add_image("unused", layers);
        manifest["annotations"] = json!({ "org.opencontainers.image.ref.name": tag });
        manifest
    };
    let manifests: Vec<Value> = images.iter().map(tagged).collect();
    fs::create_dir_all(dir.join("blobs/sha256")).unwrap();
    fs::write(dir.join("oci-layout"), "{}").unwrap();
    fs::write(dir.join("index.json"), json!({ "manifests": manifests }).to_string()).unwrap();
    for (name, blob) in &blobs.0 {
        fs::write(dir.join("blobs").join(name.replace(':', "/")), blob).unwrap();
    }
    format!("oci:{}", dir.display())
}

#[tokio::test]
async fn a_layout_is_read_afresh_and_needs_a_tag_only_for_a_choice() {
    let (home, store) = new_store();
    let dir = home.path().join("layout");
    let layout = write_layout(&dir, &[("one", &[archive(&["v=1"])])]);
    let files = async |source: &str| mounted(&get(&store, source, Pull::Never).await.unwrap().layers());
    assert_eq!(files(&layout).await, ["v=1"]);

    write_layout(&dir, &[("one", &[archive(&["v=2"])]), ("scratch", &[])]);
    assert_eq!(files(&format!("{layout}:one")).await, ["v=2"]);
    assert_eq!(files(&format!("{layout}:scratch")).await, [""; 0]);
    for source in [layout.clone(), format!("{layout}:two")] {
        let error = get(&store, &source, Pull::Never).await.unwrap_err();
        assert!(error.is_usage() && error.to_string().ends_with("it has: one, scratch"), "{error}");
    }
}

#[tokio::test]
async fn images_with_one_tag_are_told_apart_by_name_and_other_entries_are_passed_over() {
    let (home, store) = new_store();
    let (dir, [api, worker]) =
        (home.path().join("layout"), ["v=api", "v=worker"].map(|file| [archive(&[file])]));
    let layout = write_layout(&dir, &[("example.com/api:latest", &api), ("latest", &worker)]);
    let mut index: Value = serde_json::from_slice(&fs::read(dir.join("index.json")).unwrap()).unwrap();
    index["manifests"][1]["annotations"]["io.containerd.image.name"] =
        "docker.io/library/worker:latest".into();
    fs::write(dir.join("index.json"), index.to_string()).unwrap();
    let files = async |source: &str| mounted(&get(&store, source, Pull::Never).await.unwrap().layers());
    assert_eq!(files(&format!("{layout}:api")).await, ["v=api"]);
    assert_eq!(files(&format!("{layout}:worker")).await, ["v=worker"]);
    let error = get(&store, &format!("{layout}:latest"), Pull::Never).await.unwrap_err();
    assert!(error.to_string().ends_with("it has: api, worker"), "{error}");

    let mut tagged_api = index.clone();
    tagged_api["manifests"][1]["annotations"]["org.opencontainers.image.ref.name"] = "api".into();
    fs::write(dir.join("index.json"), tagged_api.to_string()).unwrap();
    assert_eq!(files(&format!("{layout}:api")).await, ["v=worker"]);

    let (entry, other) = (&index["manifests"][0], Blobs::default().add("application/xml", b"<a/>"));
    let mut again = entry.clone();
    again["annotations"] = json!({});
    fs::write(dir.join("index.json"), json!({ "manifests": [other, entry, again] }).to_string()).unwrap();
    assert_eq!(files(&layout).await, ["v=api"]);
}

#[tokio::test]
async fn a_layouts_blobs_are_verified() {
    let (home, store) = new_store();
    let layer = archive(&["v=1"]);
    let layout = write_layout(&home.path().join("layout"), &[("one", std::slice::from_ref(&layer))]);
    fs::write(home.path().join("layout/blobs").join(digest(&layer).replace(':', "/")), archive(&["v=2"]))
        .unwrap();
    assert!(matches!(get(&store, &layout, Pull::Never).await.unwrap_err().fault, Fault::Damaged { .. }));
}

#[tokio::test]
async fn more_layers_than_a_mount_takes_are_flattened() {
    let (home, store) = new_store();
    let layers: Vec<_> = (1..=70).map(|n| archive(&[format!("d/{n}"), format!("d/.wh.{}", n - 1)])).collect();
    let layout = write_layout(&home.path().join("layout"), &[("deep", &layers)]);
    let image = get(&store, &layout, Pull::Never).await.unwrap();
    assert_eq!(image.layers().len(), MAX_FOLDERS);

    // Short names, as the `mount` command takes little text.
    let links = tempfile::tempdir().unwrap();
    let short: Vec<_> = (0..MAX_FOLDERS).map(|n| links.path().join(n.to_string())).collect();
    image
        .layers()
        .iter()
        .zip(&short)
        .for_each(|(layer, link)| std::os::unix::fs::symlink(layer, link).unwrap());
    assert_eq!(mounted(&short.iter().map(AsRef::as_ref).collect::<Vec<_>>()), ["d/", "d/70="]);
}

#[tokio::test]
async fn a_folder_is_used_in_place_and_its_id_follows_its_files() {
    let (home, store) = new_store();
    let root = home.path().join("root");
    fs::create_dir_all(root.join("etc")).unwrap();
    fs::write(root.join("etc/motd"), "one").unwrap();
    let open = async || get(&store, root.to_str().unwrap(), Pull::Never).await.unwrap();
    let before = open().await;
    assert_eq!(before.layers(), [root.canonicalize().unwrap()]);
    assert_eq!(open().await.id(), before.id());
    fs::write(root.join("etc/motd"), "three").unwrap();
    assert_ne!(open().await.id(), before.id());
}

#[tokio::test]
async fn a_path_of_the_wrong_kind_is_a_usage_error() {
    let (home, store) = new_store();
    write_layout(&home.path().join("layout"), &[]);
    for (source, expected) in [
        ("HOME/missing", "cannot be opened"),
        ("HOME/layout/index.json", "is not a folder"),
        ("HOME/layout", "put `oci:` before it"),
        ("HOME", "holds sandtest's own caches"),
        ("oci:HOME/state", "is not an OCI layout"),
    ] {
        let source = source.replace("HOME", home.path().to_str().unwrap());
        let error = get(&store, &source, Pull::Never).await.unwrap_err();
        assert!(error.is_usage() && error.to_string().contains(expected), "{error}");
    }
}
