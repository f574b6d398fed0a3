//! Too much from a registry or a channel, and in an image's layer.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::capped;
use crate::support::Project;

/// A registry whose answer never ends, in the part that a repository is named after.
fn endless_registry() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let answer = move |mut client: TcpStream| -> io::Result<u64> {
        let mut reader = BufReader::new(&client);
        // Anything else is the client trying TLS.
        if !reader.fill_buf()?.starts_with(b"GET") {
            return Ok(0);
        }
        let head: String = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let start = match head.split('/').nth(2).unwrap_or_default() {
            "token" => format!("401 No\r\nWWW-Authenticate: Bearer realm=\"http://{address}/\"\r\n\r\n"),
            "error" => "400 No\r\n\r\n".to_owned(),
            "header" => "200 OK\r\nX-Long: ".to_owned(),
            _ => "200 OK\r\n\r\n".to_owned(),
        };
        write!(client, "HTTP/1.1 {start}")?;
        io::copy(&mut io::repeat(b'x'), &mut client)
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(std::thread::spawn(move || answer(client))));
    });
    address
}

#[test]
fn a_registry_cannot_answer_without_end() {
    let (project, registry) = (Project::new(&[]).with_own_home(), endless_registry());
    for (repository, said) in [
        ("manifest", "its manifest is larger than the limit of 16.0 MiB"),
        ("token", "its token is larger than the limit of 1.0 MiB"),
        ("error", "status 400"),
        ("header", "message head is too large"),
    ] {
        capped(&project, &format!("sandtest run --image {registry}/{repository} -- true"))
            .exits(125)
            .says(said);
    }
}

/// Writes the layout `image`, whose one layer has this header and then a gibibyte of zeros.
fn write_image(project: &Project, header: &tar::Header) {
    let add = |media_type: &str, blob: &[u8]| {
        let hash = hex::encode(Sha256::digest(blob));
        project.write(format!("image/blobs/sha256/{hash}"), blob);
        json!({ "mediaType": format!("application/vnd.oci.image.{media_type}"), "digest": format!("sha256:{hash}"), "size": blob.len() })
    };
    let mebibyte = zstd::encode_all(io::repeat(0).take(1 << 20), 0).unwrap();
    let layer = [zstd::encode_all(&header.as_bytes()[..], 0).unwrap(), mebibyte.repeat(1024)].concat();
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let config = json!({ "os": "linux", "architecture": architecture }).to_string();
    let manifest = json!({ "config": add("config.v1+json", config.as_bytes()), "layers": [add("layer.v1.tar+zstd", &layer)] });
    let index = json!({ "manifests": [add("manifest.v1+json", manifest.to_string().as_bytes())] });
    project.write("image/index.json", index.to_string());
}

#[test]
fn a_small_layer_cannot_unpack_without_end() {
    let project = Project::new(&[]).with_own_home();
    for (kind, size, said) in [
        (tar::EntryType::GNULongName, 1 << 30, "a header is too large"),
        (tar::EntryType::XHeader, 1 << 30, "a header is too large"),
        (tar::EntryType::Regular, 1 << 40, "more than the limit of 128.0 GiB of files"),
    ] {
        let mut header = tar::Header::new_gnu();
        header.set_path("a").unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        write_image(&project, &header);
        capped(&project, "sandtest run --image oci:image -- true").exits(125).says(said);
    }
}

#[test]
fn packages_that_are_too_large_are_not_downloaded() {
    let package =
        json!({ "name": "huge", "version": "1", "build": "0", "build_number": 0, "size": 1_u64 << 40 });
    let index = json!({ "packages.conda": { "huge-1-0.conda": package } }).to_string();
    let project = Project::new(&[("noarch/repodata.json", &index)]).with_own_home();
    let channel = url::Url::from_directory_path(project.path()).unwrap();
    let script = format!("export SANDTEST_CONDA_MIRROR={channel}; sandtest run --package huge -- true");
    capped(&project, &script).exits(125).says("are more than the limit of 64.0 GiB");
}
