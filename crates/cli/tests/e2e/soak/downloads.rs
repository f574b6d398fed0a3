//! A server on loopback that offers one image or one package, and cuts its answers short on request.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::Run;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// A layer with the host's `cat` and its libraries, which all the images share.
static BASE_LAYER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let pack = "tar -ch /bin/cat $(ldd /bin/cat | grep -o '/[^ ]*')";
    Command::new("sh").args(["-c", pack]).output().unwrap().stdout
});

/// It ends when dropped.
pub struct Server {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    files: HashMap<String, Vec<u8>>,
    cutting: Mutex<Cutting>,
}

#[derive(Default)]
struct Cutting {
    /// How many more answers may be cut.
    allowed: u8,
    done: u8,
    dice: fastrand::Rng,
}

impl Server {
    /// Offers the image `soak`, whose `/payload` holds that.
    pub fn of_image(payload: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("payload"), payload).unwrap();
        let top = Command::new("tar").args(["-c", "payload"]).current_dir(&folder).output().unwrap().stdout;

        let mut files = HashMap::new();
        let mut blob = |kind: &str, contents: Vec<u8>| {
            let digest = format!("sha256:{}", sha256(&contents));
            let media_type = format!("application/vnd.oci.image.{kind}");
            let descriptor = json!({ "mediaType": media_type, "digest": digest, "size": contents.len() });
            files.insert(format!("/v2/soak/blobs/{digest}"), contents);
            descriptor
        };
        let layers = [BASE_LAYER.clone(), top].map(|layer| blob("layer.v1.tar", layer));
        let config = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "rootfs": { "type": "layers", "diff_ids": layers.each_ref().map(|layer| &layer["digest"]) },
        });
        let config = blob("config.v1+json", bytes(&config));
        let manifest =
            json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers });
        files.insert("/v2/".into(), b"{}".into());
        files.insert(format!("/v2/soak/manifests/{}", tag(payload)), bytes(&manifest));
        Self::start(files)
    }

    /// Offers a channel with the package `soak`, whose program `payload` holds that.
    pub fn of_package(payload: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, contents: &[u8]| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, contents).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        };
        let mut record = json!({
            "name": "soak", "version": tag(payload).to_string(), "build": "0", "build_number": 0, "depends": [],
            "subdir": "noarch", "noarch": "generic",
        });
        let paths = json!([{ "_path": "bin/payload", "path_type": "hardlink" }]);
        write("bin/payload", payload.as_bytes());
        write("info/index.json", &bytes(&record));
        write("info/paths.json", &bytes(&json!({ "paths_version": 1, "paths": paths })));
        let name = format!("soak-{}-0.tar.bz2", tag(payload));
        let pack = ["-IS", "-m", "tarfile", "-c", &name, "info", "bin"];
        Command::new("/usr/bin/python3").args(pack).current_dir(&folder).run().succeeds();

        let archive = fs::read(folder.path().join(&name)).unwrap();
        (record["sha256"], record["size"]) = (sha256(&archive).into(), archive.len().into());
        let index = json!({ "info": { "subdir": "noarch" }, "packages": { &name: record } });
        Self::start(
            [("/noarch/repodata.json".into(), bytes(&index)), (format!("/noarch/{name}"), archive)].into(),
        )
    }

    fn start(files: HashMap<String, Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared { files, cutting: Mutex::default() });
        let server = Self { address: listener.local_addr().unwrap(), shared };
        let shared = Arc::downgrade(&server.shared);
        std::thread::spawn(move || {
            while let (Ok((client, _)), Some(shared)) = (listener.accept(), shared.upgrade()) {
                std::thread::spawn(move || shared.answer(client));
            }
        });
        server
    }

    /// Cuts up to `count` of the next answers, each at a random byte.
    pub fn cut(&self, count: u8, dice: fastrand::Rng) {
        *self.shared.cutting.lock().unwrap() = Cutting { allowed: count, done: 0, dice };
    }

    /// Stops cutting, and returns how many answers were cut.
    pub fn mend(&self) -> u8 {
        std::mem::take(&mut *self.shared.cutting.lock().unwrap()).done
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared = Arc::new(Shared { files: HashMap::new(), cutting: Mutex::default() });
        // Wakes the listener, which finds its files gone and closes the port.
        TcpStream::connect(self.address).ok();
    }
}

impl Shared {
    fn answer(&self, mut client: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let mut request = head.first().into_iter().flat_map(|line| line.split(' '));
        let (method, path) = (request.next(), request.next().unwrap_or_default());
        let Some(file) = self.files.get(path) else {
            return client.write_all(b"HTTP/1.1 404 \r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        };
        let range = |line: &String| line.strip_prefix("range: bytes=")?.split('-').next()?.parse().ok();
        let (status, body) = match head.iter().find_map(range) {
            Some(from) => (
                format!("206 \r\ncontent-range: bytes {from}-{}/{}", file.len() - 1, file.len()),
                &file[from..],
            ),
            None => ("200 ".to_owned(), &file[..]),
        };
        let kind = if path.contains("/manifests/") { MANIFEST } else { "application/octet-stream" };
        let length = body.len();
        let head = format!(
            "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\r\n"
        );
        client.write_all(head.as_bytes())?;
        if method == Some("HEAD") { Ok(()) } else { client.write_all(&body[..self.length_to_send(length)]) }
    }

    /// Small answers are mostly spared, or few pulls would get as far as the large ones.
    fn length_to_send(&self, whole: usize) -> usize {
        let Cutting { allowed, done, dice } = &mut *self.cutting.lock().unwrap();
        if *done == *allowed || whole == 0 || (whole < 4096 && dice.u8(..5) > 0) {
            return whole;
        }
        *done += 1;
        dice.usize(..whole)
    }
}

/// The image's tag, or the package's version, which no other payload has.
pub fn tag(payload: &str) -> u64 {
    u64::from_str_radix(&sha256(payload.as_bytes())[..12], 16).unwrap()
}

fn bytes(json: &Value) -> Vec<u8> {
    json.to_string().into_bytes()
}

fn sha256(contents: &[u8]) -> String {
    hex::encode(Sha256::digest(contents))
}
