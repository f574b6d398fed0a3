//! Debian's `docker-registry`, serving the test images on loopback.
//!
//! It runs with no network of its own, on a Unix socket. A relay gives it a free TCP port, and
//! lets a test count the bytes that a pull takes or hold them back.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, thread};

use serde_json::json;
use tempfile::TempDir;

use super::{Fixture, layout};
use crate::support::wait_until;

/// Who may pull from a [`Registry::with_login`].
pub const USER: &str = "tester";
/// That user's password.
pub const PASSWORD: &str = "open sesame";
const PASSWORD_BCRYPT: &str = "$2b$04$SDgtSv6cgVzURv/WmCC8PeaRX9lxUZobhYwiD/oBG96qZs/cYvu5y";

/// A running registry. It ends when dropped.
pub struct Registry {
    process: Child,
    address: SocketAddr,
    traffic: Arc<Traffic>,
    folder: TempDir,
}

struct Traffic {
    sent: AtomicU64,
    limit: AtomicU64,
}

impl Registry {
    /// Open to all, and empty.
    pub fn start() -> Self {
        Self::launch(false)
    }

    /// Only for [`USER`] with [`PASSWORD`].
    pub fn with_login() -> Self {
        Self::launch(true)
    }

    fn launch(login: bool) -> Self {
        let folder = TempDir::new().unwrap();
        let at = |name| folder.path().join(name);
        let mut config = json!({
            "version": "0.1",
            "log": { "level": "error", "accesslog": { "disabled": true } },
            "storage": { "filesystem": { "rootdirectory": folder.path() } },
            "http": { "net": "unix", "addr": at("socket") },
        });
        if login {
            fs::write(at("htpasswd"), format!("{USER}:{PASSWORD_BCRYPT}\n")).unwrap();
            config["auth"] = json!({ "htpasswd": { "realm": "tests", "path": at("htpasswd") } });
        }
        fs::write(at("config.yml"), config.to_string()).unwrap();
        let process = Command::new("unshare")
            .args(["--map-current-user", "--net", "setpriv", "--pdeathsig", "KILL"])
            .arg(layout().join("docker-registry"))
            .arg("serve")
            .arg(at("config.yml"))
            .stdout(Stdio::null())
            .stderr(fs::File::create(at("log")).unwrap())
            .spawn()
            .unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let traffic = Arc::new(Traffic { sent: 0.into(), limit: u64::MAX.into() });
        let socket = at("socket");
        let mut registry = Self { process, address: listener.local_addr().unwrap(), traffic, folder };
        registry.wait_for(&socket);
        let traffic = Arc::clone(&registry.traffic);
        thread::spawn(move || relay(&listener, &socket, &traffic));
        registry
    }

    fn wait_for(&mut self, socket: &Path) {
        wait_until("the registry to listen", || {
            let running = self.process.try_wait().unwrap().is_none();
            assert!(running, "the registry ended: {:?}", fs::read_to_string(self.folder.path().join("log")));
            UnixStream::connect(socket).is_ok()
        });
    }

    /// `127.0.0.1:PORT`. As `SANDTEST_REGISTRY_MIRROR`, it stands in for Docker Hub.
    pub fn host(&self) -> String {
        self.address.to_string()
    }

    /// Offers `fixture` as `repository:latest`, and returns its reference. It is linked straight
    /// into the registry's storage, which is much quicker than a push.
    pub fn add(&self, repository: &str, fixture: Fixture) -> String {
        let storage = self.folder.path().join("docker/registry/v2");
        let in_storage = |path: String| -> PathBuf {
            fs::create_dir_all(storage.join(&path).parent().unwrap()).unwrap();
            storage.join(path)
        };
        let link = |path: String, digest: &str| {
            fs::write(in_storage(format!("repositories/{repository}/{path}/link")), digest).unwrap();
        };
        for blob in fs::read_dir(layout().join("blobs/sha256")).unwrap().map(Result::unwrap) {
            let hash = blob.file_name().into_string().unwrap();
            let data = in_storage(format!("blobs/sha256/{}/{hash}/data", &hash[..2]));
            if !data.exists() {
                symlink(blob.path(), data).unwrap();
            }
            link(format!("_layers/sha256/{hash}"), &format!("sha256:{hash}"));
        }
        let digest = fixture.digest();
        link(format!("_manifests/revisions/{}", digest.replace(':', "/")), &digest);
        link("_manifests/tags/latest/current".to_owned(), &digest);
        format!("{}/{repository}", self.address)
    }

    /// How many bytes it has sent.
    pub fn sent(&self) -> u64 {
        self.traffic.sent.load(Ordering::SeqCst)
    }

    /// Connections go silent once it has sent `bytes` in all. `u64::MAX` lets new ones through again.
    pub fn stall_after(&self, bytes: u64) {
        self.traffic.limit.store(bytes, Ordering::SeqCst);
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        // Wakes the relay, which finds the registry gone and closes the port.
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(listener: &TcpListener, socket: &Path, traffic: &Arc<Traffic>) -> io::Result<()> {
    loop {
        let (mut client, _) = listener.accept()?;
        let mut server = UnixStream::connect(socket)?;
        let (mut requests, mut upstream) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || {
            let _ = io::copy(&mut requests, &mut upstream);
            upstream.shutdown(Shutdown::Both)
        });
        let traffic = Arc::clone(traffic);
        thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let count @ 1.. = server.read(&mut buffer)? {
                if traffic.sent.fetch_add(count as u64, Ordering::SeqCst)
                    >= traffic.limit.load(Ordering::SeqCst)
                {
                    return Ok(());
                }
                client.write_all(&buffer[..count])?;
            }
            client.shutdown(Shutdown::Both)
        });
    }
}
