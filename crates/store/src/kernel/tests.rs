use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::*;

fn image(release: &str) -> Vec<u8> {
    [&[0; 0x202][..], b"HdrS", &[0; 8], &[16, 0], release.as_bytes(), b" (builder) #1\0"].concat()
}

/// The URL of a server that responds to one request.
fn source(status: &'static str, body: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:hidden@{}/kernel.deb", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut client, _) = listener.accept().unwrap();
        BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(client, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    });
    url
}

#[tokio::test]
async fn only_the_very_package_is_taken_from_whichever_source_has_it() {
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let (package, home) = (Package { size: 3, sha256, ..DEBIAN }, tempfile::tempdir().unwrap());
    let wrong = || vec![source("404 Not Found", ""), source("200 OK", "abd"), source("200 OK", "abcd")];

    let store = Store::at(home.path()).unwrap();
    let error = Kernel::fetch(&store, &package, &wrong()).await.unwrap_err().to_string();
    assert!(error.contains("404 Not Found") && !error.contains("hidden"), "{error}");
    assert_eq!(error.matches("its SHA-256 is not").count(), 2, "{error}");

    let (sources, file) = ([wrong(), vec![source("200 OK", "abc")]].concat(), home.path().join("file"));
    package.download(&sources, &file, &store.progress).await.unwrap();
    assert_eq!(fs::read(file).unwrap(), b"abc");
}

#[tokio::test]
async fn a_configured_kernel_brings_the_modules_it_needs_in_order() {
    let root = tempfile::tempdir().unwrap();
    let (boot, modules) = (root.path().join("boot"), root.path().join("usr/lib/modules/6.9.0-x/kernel/fs"));
    [&boot, &modules].into_iter().try_for_each(fs::create_dir_all).unwrap();
    fs::write(boot.join("vmlinuz"), image("6.9.0-x")).unwrap();
    let packed = zstd::encode_all(&b"\0depends=fuse,virtio-ring,built_in\0"[..], 1).unwrap();
    fs::write(modules.join("virtiofs.ko.zst"), packed).unwrap();
    fs::write(modules.join("fuse.ko"), "\0depends=\0").unwrap();
    fs::write(modules.join("virtio_ring.ko"), "\0depends=virtiofs\0").unwrap();
    fs::write(modules.join("unwanted.ko"), "").unwrap();

    let store = Store::at(&root.path().join("home")).unwrap();
    let kernel = Kernel::copy(&store, boot.join("vmlinuz")).await.unwrap();
    let modules = kernel.modules().unwrap();
    let names: Vec<_> = modules.iter().map(|module| module.file_name().unwrap()).collect();
    assert_eq!(names, ["000-fuse.ko", "001-virtio_ring.ko", "002-virtiofs.ko"]);
    assert!(fs::read(&modules[2]).unwrap().starts_with(b"\0depends=fuse"));
    assert_eq!(kernel.release(), "6.9.0-x");

    for cut in [0, 0x206, 0x20f, 0x210] {
        fs::write(boot.join("vmlinuz"), &image("6.9.0-x")[..cut]).unwrap();
        let error = Kernel::copy(&store, boot.join("vmlinuz")).await.unwrap_err();
        assert!(error.to_string().contains("it is not a bzImage"), "{error}");
    }
}
