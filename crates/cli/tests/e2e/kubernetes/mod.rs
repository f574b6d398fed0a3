//! The Kubernetes backend on a real node. Each test has a namespace of its own, with `restricted`
//! enforced, and no rights there but those of the Role that we ship.

mod front_ends;
mod lifetime;
mod losses;
mod refusals;
mod scale;
mod stacks;
mod starting;

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::behaviour;
use crate::support::node::Namespace;
use crate::support::{PATIENCE, Project, Run, Running};

/// A project for pods of `image`. `rest` goes on from `[sandbox]`.
fn project(image: &str, rest: &str, files: &[(&str, &str)]) -> Project {
    let project = Project::new(files);
    project.write("sandtest.toml", format!("[sandbox]\nbackend = 'kubernetes'\nimage = '{image}'\n{rest}"));
    project
}

fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap()
}

/// The pods that nobody has asked to delete.
fn remaining(namespace: &Namespace) -> Vec<Value> {
    namespace.pods().into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
}

fn events(output: &str, kind: &str) -> Vec<Value> {
    let events = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.filter(|event| event["type"] == kind).collect()
}

/// A port on this machine, at which commands in pods wait until their connection is dropped.
struct Gate(TcpListener);

impl Gate {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    /// The table that lets a sandbox reach it.
    fn allow(&self) -> String {
        format!("[network]\nallow = ['host.sandtest.internal:{}']\n", self.port())
    }

    /// The command that waits.
    fn wait(&self) -> String {
        let address = format!("('host.sandtest.internal', {})", self.port());
        format!("python3 -c \"import socket; socket.create_connection({address}).recv(1)\"")
    }

    /// The next command that arrives.
    #[track_caller]
    fn hold(&self, client: &mut Running) -> TcpStream {
        let mut arrived = None;
        wait_beside(client, || {
            arrived = self.0.accept().ok();
            arrived.is_some()
        });
        arrived.unwrap().0
    }

    /// Holds nobody from now on.
    fn open(self) {
        self.0.set_nonblocking(false).unwrap();
        std::thread::spawn(move || self.0.incoming().for_each(drop));
    }
}

/// Like `wait_until`, for what takes as long as starting pods does and is costly to ask about.
#[track_caller]
fn wait_beside(client: &mut Running, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        let goes_on = client.child.try_wait().unwrap().is_none() && Instant::now() < deadline;
        assert!(goes_on, "waited in vain:\n{}{}", client.stdout(), client.stderr());
        std::thread::sleep(Duration::from_millis(250));
    }
}

#[test]
#[ignore = "tier: kubernetes"]
fn every_backends_behaviour_holds_or_is_refused_by_name() {
    let Some(namespace) = Namespace::new("behaviour") else { return };
    let project = Project::new(&[]);
    let mut suite = behaviour::suite(&project, "kubernetes", &[]);
    suite.env(behaviour::IMAGE_VARIABLE, &namespace.image).arg("--test-threads=4");
    namespace.admit(&mut suite).run().succeeds().says("behaviour::isolation::").says(" 0 failed; 0 ignored");
}

/// `ON_NODE='python3 bench/run.py pods' cargo test --test e2e -- --ignored a_command_of_your_own`
#[test]
#[ignore = "lends the node to the benchmark, or to a person"]
fn a_command_of_your_own() {
    let Some(namespace) = Namespace::new("sandtest") else { return };
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(std::env::var_os("ON_NODE").expect("ON_NODE names the command"));
    shell.current_dir(crate::support::repository()).env("SANDTEST_BENCH_IMAGE", &namespace.image);
    assert!(namespace.admit(&mut shell).status().unwrap().success());
}
