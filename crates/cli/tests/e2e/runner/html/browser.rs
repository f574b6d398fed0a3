//! Headless Chromium with no network, driven over the DevTools protocol on a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};

use crate::support::{PATIENCE, Project, Tester, skip, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --remote-debugging-pipe";

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<String>,
    last_id: u64,
    /// What it said without being asked.
    pub events: Vec<Value>,
}

impl Browser {
    /// Shows the project's file `page`, unless the machine has no Chromium.
    pub fn open(project: &Project, page: &str) -> Option<Self> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let Some(chromium) =
            std::env::split_paths(&folders).map(|it| it.join("chromium")).find(|it| it.exists())
        else {
            skip("there is no `chromium` on PATH");
            return None;
        };
        let mut browser = Self::start(project, &chromium);
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))["targetId"].take();
        let attached = browser.call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        for domain in ["Log", "Network", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1280);
        let url = url::Url::from_file_path(project.path().join(page)).unwrap();
        browser.call("Page.navigate", json!({ "url": url }));
        browser.wait_until("location.protocol == 'file:' && document.readyState == 'complete'");
        Some(browser)
    }

    fn start(project: &Project, chromium: &Path) -> Self {
        let mut command = project.offline("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]).arg(chromium);
        command
            .args(FLAGS.split(' '))
            .arg(format!("--user-data-dir={}", project.beside("profile").display()));
        command
            .args((Tester::Caller.uid() == 0).then_some("--no-sandbox"))
            .env("HOME", project.beside("home"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(process.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            let mut messages = output.split(0).map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
            messages.try_for_each(|message| sender.send(message))
        });
        Self { process, messages, session: None, last_id: 0, events: Vec::new() }
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({ "id": self.last_id, "method": method, "params": params });
        self.session.iter().for_each(|session| message["sessionId"] = session.as_str().into());
        write!(self.process.stdin.as_ref().unwrap(), "{message}\0").unwrap();
        loop {
            let mut answer = self.messages.recv_timeout(PATIENCE).expect("Chromium should answer");
            if answer["id"] == self.last_id {
                assert_eq!(answer["error"], Value::Null, "{method}");
                return answer["result"].take();
            }
            self.events.push(answer);
        }
    }

    /// The value of a script, in which `$` and `$$` select elements.
    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "returnByValue": true, "includeCommandLineAPI": true });
        let mut answer = self.call("Runtime.evaluate", params);
        assert_eq!(answer["exceptionDetails"], Value::Null, "{script}");
        answer["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        wait_until(condition, || self.eval(condition) == true);
    }

    /// The texts of the elements that `selector` picks and that are neither folded away nor hidden.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let script =
            format!("$$({}).filter(it => it.checkVisibility()).map(it => it.textContent)", json!(selector));
        serde_json::from_value(self.eval(&script)).unwrap()
    }

    /// Presses each of some characters and named keys.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                "Escape" => (27, ""),
                "ArrowRight" => (39, ""),
                character => (0, character),
            };
            for kind in ["keyDown", "keyUp"] {
                let event = json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code });
                self.call("Input.dispatchKeyEvent", event);
            }
        }
    }

    pub fn resize(&mut self, width: u32) {
        let screen = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }
}

impl Drop for Browser {
    /// It ends with its pipe, and takes its helper processes along.
    fn drop(&mut self) {
        self.process.stdin.take();
        while self.messages.recv_timeout(PATIENCE / 10).is_ok() {}
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
