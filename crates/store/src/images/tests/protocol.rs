//! What the distribution and image specifications ask of a client, and what is too large to take.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::pulls::{one_layer, pull};
use super::server::{Failure, Server};
use super::{Blobs, our_platform};
use crate::Progress;
use crate::images::client::RegistryClient;
use crate::images::login::{Credentials, Login};
use crate::tests::new_store;
use crate::unpack::tests::{archive, mounted};

#[tokio::test]
async fn a_token_is_asked_for_again_when_its_server_fails_or_it_runs_out() {
    let ((_home, store), (server, layer)) = (new_store(), one_layer().await);
    server.plan("token", &[Failure::Respond(503, "", "")]);
    server.plan(&layer, &[Failure::Expire]);
    assert_eq!(mounted(&pull(&store, &server, "").await.unwrap().layers()), ["a=1"]);
    let logins = &server.state.lock().logins;
    assert_eq!(logins.len(), 3);
    assert!(logins[2].starts_with("GET /token?service=a%2Cb&scope=repository%3Aapp%3Apull "), "{logins:?}");
}

#[tokio::test]
async fn a_password_and_an_identity_token_each_go_their_own_way() {
    let password = Credentials::Password { user: "u".into(), password: "p".into() };
    for (credentials, method, sent) in [
        (password, "GET", "authorization: Basic dTpw\r\n"),
        (Credentials::IdentityToken("a&b".into()), "POST", "&grant_type=refresh_token&refresh_token=a%26b&"),
    ] {
        let ((server, _), login) = (one_layer().await, Login { credentials, description: String::new() });
        let client = RegistryClient::new(&server.address.to_string(), "app", login, &Progress::silent())
            .await
            .unwrap();
        client.get("manifests/latest", &[]).await.unwrap();
        let login = server.state.lock().logins.concat();
        assert!(login.starts_with(method) && login.contains(sent), "{login}");
    }
}

#[tokio::test]
async fn a_registry_that_we_are_sent_on_to_gets_neither_token_nor_login() {
    let ((server, _), (other, _)) = (one_layer().await, one_layer().await);
    let credentials = Credentials::Password { user: "u".into(), password: "p".into() };
    let login = Login { credentials, description: String::new() };
    let client =
        RegistryClient::new(&server.address.to_string(), "app", login, &Progress::silent()).await.unwrap();
    client.open().await.unwrap();
    server.plan("latest", &[Failure::RedirectTo(other.address)]);
    client.get("manifests/latest", &[]).await.unwrap();
    let heads = &other.state.lock().heads;
    // Two hops, the request for a token of its own, and one with that token.
    let are_signed = Vec::from_iter(heads.iter().map(|head| head.contains("authorization")));
    assert_eq!(are_signed, [false, false, false, true], "{heads:?}");
}

#[tokio::test]
async fn an_identity_token_follows_a_redirect_only_within_its_host() {
    let (other, _) = one_layer().await;
    for (place, is_followed) in [(String::new(), true), (format!("http://{}", other.address), false)] {
        let login = Login { credentials: Credentials::IdentityToken("a".into()), description: String::new() };
        let (server, _) = one_layer().await;
        server.plan("token", &[Failure::Respond(307, format!("location: {place}/token/\r\n").leak(), "")]);
        let client = RegistryClient::new(&server.address.to_string(), "app", login, &Progress::silent())
            .await
            .unwrap();
        assert_eq!(client.open().await.is_ok(), is_followed);
    }
    assert_eq!(other.state.lock().heads, [""; 0]);
}

#[tokio::test]
async fn a_registry_is_asked_again_no_sooner_than_it_says_or_than_after_a_second() {
    for header in ["retry-after: 1\r\n", ""] {
        let ((_home, store), (server, _)) = (new_store(), one_layer().await);
        server.plan("latest", &[Failure::Respond(429, header, "")]);
        let mut pulled = std::pin::pin!(pull(&store, &server, ""));
        assert!(tokio::time::timeout(std::time::Duration::from_millis(900), &mut pulled).await.is_err());
        pulled.await.unwrap();
    }
}

#[tokio::test]
async fn a_warning_is_shown_once_and_each_scope_is_asked_for() {
    let ((server, _), shown) = (one_layer().await, Arc::new(Mutex::new(Vec::new())));
    let progress = Progress::callback({
        let shown = Arc::clone(&shown);
        move |update| shown.lock().push(update.message)
    });
    let login = Login { credentials: Credentials::Anonymous, description: String::new() };
    let client = RegistryClient::new(&server.address.to_string(), "app", login, &progress).await.unwrap();
    client.open().await.unwrap();
    let bearer =
        format!("www-authenticate: Bearer realm=\"http://{}/token\",scope=\"a b\"\r\n", server.address);
    let warning = Failure::Respond(200, "warning: 299 - \"old\"\r\n", "");
    server.plan("latest", &[warning, Failure::Respond(401, bearer.leak(), ""), warning]);
    for _ in 0..2 {
        client.get("manifests/latest", &[]).await.unwrap();
    }
    assert_eq!(*shown.lock(), [format!("warning: {} says \"old\"", server.address)]);
    assert!(server.state.lock().logins[1].starts_with("GET /token?scope=a&scope=b "));
}

#[tokio::test]
async fn a_response_that_is_too_large_or_wrong_says_so() {
    const ANNOUNCED: &str =
        "docker-content-digest: sha256:0000000000000000000000000000000000000000000000000000000000000000\r\n";
    let ((_home, store), (server, _)) = (new_store(), one_layer().await);
    let throttled = Failure::Respond(
        429,
        "retry-after: 0\r\n",
        r#"{"errors": [{"code": "TOOMANYREQUESTS", "message": "pay up"}]}"#,
    );
    for (name, failures, expected) in [
        ("latest", &[Failure::Flood(17 << 20)][..], "its manifest is larger than the limit of 16.0 MiB"),
        ("token", &[Failure::Flood(2 << 20)], "its token is larger than the limit of 1.0 MiB"),
        ("token", &[Failure::Respond(200, "", r#"{"token": "a\nb"}"#)], "gave no usable token"),
        ("token", &[Failure::Respond(400, "", "")], "denied access"),
        ("latest", &[Failure::Respond(200, ANNOUNCED, "{}")], "is damaged"),
        ("latest", &[throttled; 4], "status 429, \"pay up\""),
        ("latest", &[Failure::Respond(429, "retry-after: 3600\r\n", "")], "limits downloads"),
    ] {
        server.plan(name, failures);
        let error = pull(&store, &server, "").await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn entries_of_an_index_that_we_do_not_know_are_passed_over() {
    let ((_home, store), mut blobs) = (new_store(), Blobs::default());
    let mut entries = [
        blobs.add("application/vnd.example.signature", b"?"),
        json!({ "mediaType": "application/vnd.oci.image.manifest.v1+json", "digest": "blake3:00", "size": 1 }),
        blobs.add_image("image", &[archive(&["a=1"])]),
    ];
    entries.iter_mut().for_each(|entry| entry["platform"] = our_platform());
    blobs.add_document("latest", &json!({ "manifests": entries }));
    assert_eq!(mounted(&pull(&store, &Server::start(blobs).await, "").await.unwrap().layers()), ["a=1"]);
}

#[tokio::test]
async fn an_image_beyond_the_limits_is_refused() {
    let ((_home, store), mut blobs) = (new_store(), Blobs::default());
    let mut entry = blobs.add_image("many", &vec![Vec::new(); 1001]);
    blobs.add_document("both", &json!({ "manifests": [entry], "layers": [] }));
    for _ in 0..5 {
        entry = blobs.add_document("nested", &json!({ "manifests": [entry] }));
    }
    let huge = json!({ "mediaType": "x.tar", "digest": entry["digest"], "size": 1_u64 << 40 });
    let mut config = huge.clone();
    config["mediaType"] = "application/octet-stream".into();
    blobs.add_document("chart", &json!({ "config": entry }));
    blobs.add_document("download", &json!({ "config": entry, "layers": [huge] }));
    blobs.add_document("config", &json!({ "config": config }));
    for (tag, name, size) in [("unpacked", "a".to_owned(), 1 << 40), ("name", "a/".repeat(100_000), 0)] {
        let (mut layer, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_size(size);
        layer.append_data(&mut header, name, std::io::empty()).unwrap();
        blobs.add_image(tag, &[layer.into_inner().unwrap()]);
    }
    let server = Server::start(blobs).await;
    for (tag, expected) in [
        (":many", "it has more than 1000 layers"),
        (":both", "its manifest is an index too"),
        (":nested", "nested more than 4 deep"),
        (":download", "is larger than the limit of 128.0 GiB"),
        (":config", "configuration is larger than the limit of 16.0 MiB"),
        (":chart", "it is no container image"),
        (":unpacked", "more than the limit of 128.0 GiB of files"),
        (":name", "more than the limit of 4096 bytes in one name"),
    ] {
        let error = pull(&store, &server, tag).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{tag}: {error}");
    }
}
