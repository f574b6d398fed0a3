//! JSON that takes far more room in memory than as text.

use super::TESTS;
use crate::support::{Project, Run};

const APP: &str = r#"
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if self.path == "/events" else "application/json")
        self.end_headers()
        self.wfile.write({
            "/large": lambda: b"[" + b'{"a":1},' * 2_600_000 + b"{}]",
            "/events": lambda: (b"data: [" + b'{"a":1},' * 100_000 + b"{}]\n\n") * 60,
        }[self.path]())
HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"#;

#[test]
#[ignore = "tier: memory"]
fn json_gets_a_verdict_or_a_refusal_within_a_gibibyte() {
    let tests = "tests:
      - { name: fits, steps: [{ request: GET /large, timeout: 5m, expect: { json: { $len: 2600001 } } }] }
      - { name: events, steps: [{ request: GET /events, timeout: 5m, expect: { ends: true } }] }";
    let config = "[services.api]\nrun = 'python3 app.py'\nport = 8080";
    let project = Project::new(&[("sandtest.toml", config), ("app.py", APP), (TESTS, tests)]);
    let outcome =
        project.program("sh").args(["-c", r#"ulimit -d 1048576; exec "$SANDTEST" test -j 1"#]).run();
    outcome
        .exits(1)
        .says("1 passed, 1 failed")
        .says("the stream is too large: it takes more than the limit of 384 MiB");
}
