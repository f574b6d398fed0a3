use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::server::{Failure, Server};
use super::{Blobs, digest, get, our_platform};
use crate::Store;
use crate::images::{Error, Fault, Image, Pull, list};
use crate::tests::{leftovers, new_store};
use crate::unpack::tests::{archive, mounted};

pub(super) async fn pull(store: &Store, server: &Server, version: &str) -> Result<Image, Error> {
    get(store, &format!("{}/app{version}", server.address), Pull::IfMissing).await
}

/// Serves `app:latest`, of one layer, whose digest is returned too.
pub(super) async fn one_layer() -> (Server, String) {
    let (mut blobs, layer) = (Blobs::default(), archive(&["a=1"]));
    blobs.add_image("latest", std::slice::from_ref(&layer));
    (Server::start(blobs).await, digest(&layer))
}

#[tokio::test]
async fn an_index_leads_to_our_platform_with_its_layers_and_settings() {
    let (_home, store) = new_store();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&archive(&["etc/passwd->/users", "gone"])).unwrap();
    let zstd = zstd::encode_all(archive(&["users=app:x:7:8::/app:"]).as_slice(), 1).unwrap();
    let mut config = our_platform();
    config["config"] =
        json!({ "Env": ["A=b=c", "EMPTY="], "User": "app", "WorkingDir": "/srv", "Cmd": null });

    let mut blobs = Blobs::default();
    let mut ours =
        blobs.add_configured("ours", &[gzip.finish().unwrap(), zstd, archive(&[".wh.gone"])], &config);
    let (mut foreign, mut fancy) = (blobs.add_image("foreign", &[]), blobs.add_image("fancy", &[]));
    foreign["platform"] = json!({ "os": "linux", "architecture": "mips" });
    (ours["platform"], fancy["platform"]) = (our_platform(), our_platform());
    fancy["platform"]["variant"] = json!("v9");
    let index = blobs.add_document("latest", &json!({ "manifests": [foreign, fancy, ours] }));
    let server = Server::start(blobs).await;

    for version in ["", &format!(":ignored@{}", index["digest"].as_str().unwrap())] {
        let image = pull(&store, &server, version).await.unwrap();
        assert_eq!(mounted(&image.layers()), ["etc/", "etc/passwd->/users", "users=app:x:7:8::/app:"]);
        assert_eq!(image.env(), [("A".into(), "b=c".into()), ("EMPTY".into(), String::new())]);
        assert_eq!((image.user().uid, image.user().gid, image.workdir()), (7, 8, Some(Path::new("/srv"))));
        assert_eq!(image.details().unwrap().digest, index["digest"]);
    }
}

#[tokio::test]
async fn layers_are_shared_and_a_tag_moves_only_when_asked() {
    let (_home, store) = new_store();
    let base = archive(&["base"]);
    let mut blobs = Blobs::default();
    blobs.add_image("latest", &[base.clone(), archive(&["v=1"])]);
    let server = Server::start(blobs).await;
    let name = format!("{}/app:latest", server.address);
    assert!(matches!(get(&store, &name, Pull::Never).await.unwrap_err().fault, Fault::NotPulled));
    let (old, twin) = tokio::try_join!(pull(&store, &server, ""), pull(&store, &server, ":latest")).unwrap();
    assert_eq!(old.layers(), twin.layers());

    server.state.lock().blobs.add_image("latest", &[base.clone(), archive(&["v=2"])]);
    for policy in [Pull::IfMissing, Pull::Never] {
        assert_eq!(get(&store, &name, policy).await.unwrap().id(), old.id());
    }
    assert_eq!(server.requests_for("latest").len(), 1);

    let new = get(&store, &name, Pull::Always).await.unwrap();
    assert_ne!(new.id(), old.id());
    assert_eq!(mounted(&new.layers()), ["base=", "v=2"]);
    assert_eq!(mounted(&old.layers()), ["base=", "v=1"]);
    assert_eq!(server.requests_for(&digest(&base)).len(), 1);
    assert_eq!(list(&store).unwrap().into_iter().map(|image| image.reference).collect::<Vec<_>>(), [name]);
}

#[tokio::test]
async fn a_cut_download_resumes_and_errors_are_retried() {
    let (_home, store) = new_store();
    let (server, layer) = one_layer().await;
    server.plan("latest", &[Failure::Status(429)]);
    server.plan(&layer, &[Failure::Cut(100), Failure::Status(503), Failure::Cut(50), Failure::IgnoreRange]);
    assert_eq!(mounted(&pull(&store, &server, "").await.unwrap().layers()), ["a=1"]);
    assert_eq!(server.requests_for(&layer), [0, 100, 100, 150]);
}

#[tokio::test]
async fn a_failed_pull_leaves_nothing_and_the_next_succeeds() {
    let (_home, store) = new_store();
    let (server, layer) = one_layer().await;
    for (failures, expected) in [
        (
            &[Failure::Cut(9), Failure::Cut(0), Failure::Cut(0), Failure::Cut(0)][..],
            "cannot download from 127.0.0.1",
        ),
        (&[Failure::FlipAByte], "is damaged"),
        (&[Failure::Cut(9), Failure::FlipAByte], "is damaged"),
        (&[Failure::SendMore], "is damaged"),
        (&[Failure::Status(403)], "denied access without a login"),
    ] {
        server.plan(&layer, failures);
        let error = pull(&store, &server, "").await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(leftovers(&store, "layer").is_empty() && leftovers(&store, "image").is_empty());
    }
    assert_eq!(mounted(&pull(&store, &server, "").await.unwrap().layers()), ["a=1"]);
}

#[tokio::test]
async fn what_is_not_a_usable_image_says_why() {
    let (_home, store) = new_store();
    let mut blobs = Blobs::default();
    let windows = json!({ "os": "windows", "architecture": "amd64" });
    let mut foreign = blobs.add_configured("windows", &[], &windows);
    foreign["platform"] = windows;
    blobs.add_document("index", &json!({ "manifests": [foreign] }));
    blobs.add_document("old", &json!({ "schemaVersion": 1, "fsLayers": [] }));
    blobs.add_document("path", &json!({ "config": { "digest": "sha256:../../x", "size": 1 } }));
    let chart = blobs.add("application/vnd.example.chart", b"");
    blobs.add_document("chart", &json!({ "config": chart, "layers": [chart] }));
    blobs.add_image("garbage", &[vec![b'x'; 2000]]);
    let swapped = format!("@{}", digest(b"promised"));
    blobs.add_image(&swapped[1..], &[]);
    let server = Server::start(blobs).await;

    for (version, expected) in [
        (":missing", "does not have it; check the name and tag"),
        (":windows", "only for: windows/amd64"),
        (":index", "only for: windows/amd64"),
        (":old", "in neither OCI's format nor Docker's second"),
        (":path", "its manifest is not valid: a digest is"),
        (":chart", "which is no layer of files"),
        (":garbage", "cannot read the archive"),
        (&swapped, "is damaged"),
    ] {
        let error = pull(&store, &server, version).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{version}: {error}");
    }
    assert!(list(&store).unwrap().is_empty());
}

#[tokio::test]
async fn prune_spares_an_image_in_use_and_a_lost_layer_is_fetched_again() {
    let (_home, store) = new_store();
    let (server, layer) = one_layer().await;
    let image = pull(&store, &server, "").await.unwrap();
    assert_eq!(store.prune().unwrap().removed, 0);

    let _record = image.entries().last().cloned();
    drop(image);
    assert_eq!(store.prune().unwrap().removed, 1);
    assert!(list(&store).unwrap().is_empty());
    assert_eq!(mounted(&pull(&store, &server, "").await.unwrap().layers()), ["a=1"]);
    assert_eq!(server.requests_for(&layer).len(), 2);
}

#[tokio::test]
async fn an_untrusted_certificate_on_loopback_is_reported_and_not_bypassed() {
    let (_home, store) = new_store();
    crate::network::choose_tls_provider();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let image = format!("{}/app", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            drop(acceptor.accept(stream).await);
        }
    });
    let error = get(&store, &image, Pull::IfMissing).await.unwrap_err().to_string();
    assert!(error.contains("invalid peer certificate"), "{error}");
}
