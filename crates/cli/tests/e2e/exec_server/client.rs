//! A server, and a client that makes one call at a time.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};
use url::Url;

use crate::support::{PATIENCE, Project, Run, Running};

pub struct Server {
    pub running: Running,
    pub url: Url,
}

impl Server {
    pub fn start(project: &Project, options: &[&str]) -> Self {
        Self::of(project.command(&["exec-server"]).args(options))
    }

    pub fn of(command: &mut std::process::Command) -> Self {
        let mut running = command.start();
        running.wait_for_text("ws://");
        let url = crate::support::wait_for("the URL", || running.stdout().strip_suffix('\n')?.parse().ok());
        Self { running, url }
    }

    pub fn socket(&self) -> TcpStream {
        let socket = TcpStream::connect(&*self.url.socket_addrs(|| None).unwrap()).unwrap();
        socket.set_read_timeout(Some(PATIENCE / 10)).unwrap();
        socket
    }

    pub fn client(&self) -> Client {
        let (socket, _) = tungstenite::client(self.url.as_str(), self.socket()).unwrap();
        let mut client = Client { socket, notifications: VecDeque::new() };
        client.call("initialize", json!({ "clientName": "test" })).unwrap();
        client.send(&json!({ "method": "initialized" }));
        client
    }
}

/// Dropping it cuts the connection without a close frame.
pub struct Client {
    pub socket: WebSocket<TcpStream>,
    notifications: VecDeque<Value>,
}

#[derive(Debug)]
pub struct Ran {
    pub output: String,
    pub code: i64,
    pub denied: bool,
}

impl Client {
    pub fn send(&mut self, message: &Value) {
        self.socket.send(Message::text(message.to_string())).unwrap();
    }

    pub fn receive(&mut self) -> Value {
        serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap()
    }

    /// The result, or else the error.
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.send(&json!({ "id": 1, "method": method, "params": params }));
        loop {
            let mut message = self.receive();
            match (message["result"].take(), message["error"].take()) {
                (Value::Null, Value::Null) => self.notifications.push_back(message),
                (Value::Null, error) => return Err(error),
                (result, _) => return Ok(result),
            }
        }
    }

    /// The method and params of the next notification.
    pub fn notification(&mut self) -> (String, Value) {
        let mut message = self.notifications.pop_front().unwrap_or_else(|| self.receive());
        (message["method"].as_str().unwrap().to_owned(), message["params"].take())
    }

    /// Starts a script in the project, with the stack's variables.
    pub fn start(&mut self, script: &str, sandbox: &Value) -> Result<Value, Value> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let variables = json!({ "inherit": "all", "ignoreDefaultExcludes": true, "exclude": [], "set": {}, "includeOnly": [] });
        let id = STARTED.fetch_add(1, Ordering::Relaxed).to_string();
        let params = json!({
            "processId": id, "argv": ["sh", "-c", script], "cwd": "file:///workspace",
            "env": {}, "envPolicy": variables, "tty": false, "sandbox": sandbox,
        });
        self.call("process/start", params)
    }

    /// Runs a script until it has closed.
    pub fn run_under(&mut self, sandbox: &Value, script: &str) -> Ran {
        self.start(script, sandbox).unwrap();
        let mut ran = Ran { output: String::new(), code: -1, denied: false };
        loop {
            let (method, params) = self.notification();
            match method.as_str() {
                "process/output" => ran.output += &decode(&params["chunk"]),
                "process/exited" => {
                    ran.code = params["exitCode"].as_i64().unwrap();
                    ran.denied = params["sandboxDenied"] == true;
                }
                "process/closed" => return ran,
                other => panic!("did not expect {other}"),
            }
        }
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> String {
        let ran = self.run_under(&Value::Null, script);
        assert_eq!(ran.code, 0, "{}", ran.output);
        ran.output
    }
}

pub fn encode(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

pub fn decode(value: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
}

/// Checks that a call failed with `code` and a message that has `words`.
#[track_caller]
pub fn assert_fails(outcome: Result<Value, Value>, code: i32, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error["code"] == code && error["message"].as_str().unwrap().contains(words), "{error}");
}
