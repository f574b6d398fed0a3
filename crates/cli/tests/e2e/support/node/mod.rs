//! A real Kubernetes node, contained in namespaces, which the tests that overlap in time share.
//!
//! It has no route to anywhere. Relays give its API server a port on this machine's loopback, and
//! give it the registries at the addresses that they have here.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use sandtest_store::Entry;
use serde_json::{Value, json};

use super::images::{Fixture, Registry};
use super::{Outcome, Project, Run, repository, skip, tools, wait_until};

const FETCH: &str = include_str!("fetch.sh");
const PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"];
const API_SERVER: &str = "192.0.2.1:6443";
/// An idle node still takes processor time from the other tests.
const LINGER: Duration = Duration::from_secs(5);

static RUNNING: Mutex<Weak<Node>> = Mutex::new(Weak::new());

/// It ends when it is dropped, or when this process does.
pub struct Node {
    process: Child,
    folder: PathBuf,
    network: Arc<File>,
    api: SocketAddr,
    programs: Entry,
    pub registry: Registry,
    image: String,
}

/// A namespace that was made from `deploy/kubernetes.yaml`, with `restricted` enforced.
pub struct Namespace {
    pub node: Arc<Node>,
    name: &'static str,
    /// For the account that has only that file's Role.
    pub kubeconfig: PathBuf,
    /// [`Fixture::Python`], where both the node and a client can pull it.
    pub image: String,
}

impl Namespace {
    /// `None` after a [`skip`].
    pub fn new(name: &'static str) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            skip("only root can give a Kubernetes node its range of user ids");
            return None;
        }
        let node = Node::shared();
        let image = node.image.clone();
        let namespace = Self { kubeconfig: node.folder.join(format!("{name}.conf")), node, name, image };
        let manifests = fs::read_to_string(repository().join("deploy/kubernetes.yaml")).unwrap();
        let manifests = manifests.replace("namespace: sandtest", &format!("namespace: {name}"));
        namespace.apply(&manifests.replacen("name: sandtest", &format!("name: {name}"), 1));
        wait_until("the default account", || {
            namespace.kubectl(&["get", "serviceaccounts"]).stdout.contains("default")
        });

        let token = namespace.kubectl(&["create", "token", "sandtest", "--duration", "24h"]).stdout;
        let authority = fs::read(namespace.node.folder.join("pki/ca.crt")).unwrap();
        let cluster = json!({ "server": format!("https://{}", namespace.node.api), "certificate-authority-data": BASE64_STANDARD.encode(authority) });
        let kubeconfig = json!({
            "clusters": [{ "name": "node", "cluster": cluster }],
            "users": [{ "name": "sandtest", "user": { "token": token.trim() } }],
            "contexts": [{ "name": "tests", "context": { "cluster": "node", "user": "sandtest", "namespace": name } }],
            "current-context": "tests",
        });
        fs::write(&namespace.kubeconfig, kubeconfig.to_string()).unwrap();
        Some(namespace)
    }

    /// Runs kubectl as the cluster's administrator.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Outcome {
        self.try_kubectl(arguments).succeeds()
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        self.try_to_apply(manifests).succeeds();
    }

    pub fn try_to_apply(&self, manifests: &str) -> Outcome {
        let file = self.kubeconfig.with_extension("yaml");
        fs::write(&file, manifests).unwrap();
        self.try_kubectl(&["apply", "--validate=false", "-f", file.to_str().unwrap()])
    }

    fn try_kubectl(&self, arguments: &[&str]) -> Outcome {
        let Node { programs, folder, api, .. } = &*self.node;
        let mut kubectl = Command::new(programs.path().join("bin/kubectl"));
        kubectl.env_clear().env("HOME", folder).env("KUBECONFIG", folder.join("super-admin.conf"));
        kubectl.args(["--server", &format!("https://{api}"), "--namespace", self.name]).args(arguments).run()
    }

    pub fn pods(&self) -> Vec<Value> {
        let listed: Value =
            serde_json::from_str(&self.kubectl(&["get", "pods", "-o", "json"]).stdout).unwrap();
        listed["items"].as_array().unwrap().clone()
    }

    /// sandtest with these arguments and this namespace's credentials, not yet started.
    pub fn command(&self, project: &Project, arguments: &[&str]) -> Command {
        let mut command = project.command(arguments);
        self.admit(&mut command);
        command
    }

    pub fn admit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("KUBECONFIG", &self.kubeconfig)
    }
}

impl Node {
    fn shared() -> Arc<Self> {
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        running.upgrade().unwrap_or_else(|| {
            let (started, node) = std::sync::mpsc::channel();
            // A registry dies with the thread that started it, so that must not be a test's.
            thread::spawn(move || {
                let node = Arc::new(Self::start());
                started.send(Arc::clone(&node)).unwrap();
                while Arc::strong_count(&node) > 1 {
                    thread::sleep(LINGER);
                }
            });
            let node = node.recv().unwrap();
            *running = Arc::downgrade(&node);
            node
        })
    }

    fn start() -> Self {
        let fetched = tools::cached("node", FETCH, |folder| {
            Command::new("sh").args(["-c", FETCH]).current_dir(folder).run().succeeds();
        });
        let (programs, registry) = (tools::conda(&PACKAGES), Registry::start());
        let folder = tempfile::Builder::new().prefix("sandtest-node-").tempdir_in("/var/tmp").unwrap().keep();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut process = Command::new("bash")
            .arg(repository().join("crates/cli/tests/e2e/support/node/up.sh"))
            .args([&folder, &fetched, programs.path()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap())
            .spawn()
            .unwrap();
        let mut network = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut network).unwrap();
        assert!(!network.is_empty(), "the node did not start: {}", fs::read_to_string(log).unwrap());
        let inside = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.id())).unwrap();
        let network =
            Arc::new(File::open(format!("/proc/{}/root{}", inside.trim(), network.trim())).unwrap());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (api, within) = (listener.local_addr().unwrap(), Arc::clone(&network));
        thread::spawn(move || {
            enter(&within);
            relay(&listener, API_SERVER);
        });
        let image = registry.add("python", Fixture::Python);
        let node = Self { process, folder, network, api, programs, registry, image };
        node.offer(&node.registry);
        node
    }

    /// Lets the node pull from a registry.
    pub fn offer(&self, registry: &Registry) {
        let host = registry.host();
        let bind = || {
            enter(&self.network);
            TcpListener::bind(&host).unwrap()
        };
        let listener = thread::scope(|scope| scope.spawn(bind).join().unwrap());
        thread::spawn(move || relay(&listener, &host));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // Waiting closes its input first, which is what ends it.
        self.process.wait().unwrap();
    }
}

/// Moves the calling thread to the node's network.
fn enter(network: &File) {
    rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();
}

/// Passes each connection on, from the network that the calling thread is in.
fn relay(listener: &TcpListener, destination: &str) {
    for near in listener.incoming().flatten() {
        let Ok(far) = TcpStream::connect(destination) else { continue };
        for (from, to) in [(&near, &far), (&far, &near)] {
            let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            to.set_nodelay(true).unwrap();
            thread::spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            });
        }
    }
}
