//! A client that speaks plain JSON-RPC, so that tests see every line and can do what real ones do not.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::support::{PATIENCE, Project, wait_for};

pub struct Client {
    server: Child,
    lines: Receiver<String>,
    last_id: u64,
    early: HashMap<u64, Value>,
    pub notifications: Vec<Value>,
}

impl Client {
    pub fn new(project: &Project) -> Self {
        Self::with(project, &[])
    }

    pub fn with(project: &Project, settings: &[(&str, &str)]) -> Self {
        Self::of(project.command(&["mcp"]).envs(settings.iter().copied()))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut client = Self::unopened(command);
        client.initialize("2025-11-25");
        client
    }

    pub fn unopened(command: &mut Command) -> Self {
        let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(server.stdout.take().unwrap()), channel());
        std::thread::spawn(move || stdout.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { server, lines, last_id: 0, early: HashMap::new(), notifications: Vec::new() }
    }

    pub fn initialize(&mut self, revision: &str) -> Value {
        let client = json!({ "name": "test", "version": "1" });
        let params = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client });
        let mut answer = self.request("initialize", params);
        self.notify("notifications/initialized", json!({}));
        answer["result"].take()
    }

    pub fn write_line(&mut self, line: &str) {
        self.server.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.write_line(&json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string());
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let request = json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params });
        self.write_line(&request.to_string());
        self.last_id
    }

    /// The answer to the request `id`. Every line on the way must be JSON-RPC.
    pub fn answer(&mut self, id: u64) -> Value {
        loop {
            if let Some(answer) = self.early.remove(&id) {
                return answer;
            }
            let message: Value = serde_json::from_str(&self.lines.recv_timeout(PATIENCE).unwrap()).unwrap();
            assert_eq!(message["jsonrpc"], "2.0");
            match message["id"].as_u64() {
                Some(id) => assert!(self.early.insert(id, message).is_none()),
                None => self.notifications.push(message),
            }
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer(id)
    }

    pub fn tools(&mut self) -> Vec<Value> {
        serde_json::from_value(self.request("tools/list", json!({}))["result"]["tools"].take()).unwrap()
    }

    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        let meta = json!({ "progressToken": self.last_id + 1 });
        self.send("tools/call", json!({ "name": tool, "arguments": arguments, "_meta": meta }))
    }

    /// The envelope that answers the call `id`.
    pub fn finish(&mut self, id: u64) -> Value {
        let result = &self.answer(id)["result"];
        let envelope: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!(envelope["ok"], result["isError"] != true);
        envelope
    }

    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.finish(id)
    }

    /// The data of a call that must succeed.
    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let mut envelope = self.call(tool, arguments);
        assert_eq!(envelope["ok"], true, "{tool}: {envelope:#}");
        envelope["data"].take()
    }

    /// The error of a call that must fail with `words` in its message.
    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, words: &str) -> Value {
        let mut envelope = self.call(tool, arguments);
        let message = envelope["error"]["message"].as_str().unwrap_or_default();
        assert!(message.contains(words), "{tool} should fail with `{words}`: {envelope:#}");
        envelope["error"].take()
    }

    /// The output of a script that must succeed in the sandbox `name`.
    #[track_caller]
    pub fn sh(&mut self, name: &str, script: &str) -> String {
        let arguments = json!({ "name": name, "command": script, "treatNonZeroAsError": true });
        self.ok("sandbox_shell", arguments)["stdout"].as_str().unwrap().to_owned()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.server), signal).unwrap();
    }

    /// Ends the server's input, and waits for it to exit.
    pub fn hang_up(&mut self) -> ExitStatus {
        self.server.stdin = None;
        wait_for("the server to exit", || self.server.try_wait().unwrap())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.server.kill().ok();
        self.server.wait().ok();
    }
}

/// Checks that some text within `value` has `words`.
#[track_caller]
pub fn mentions(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "expected `{words}` in {value:#}");
}
