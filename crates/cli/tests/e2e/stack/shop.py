"""An app with a login by cookie, ids and times in its responses, and a route that raises."""

import datetime
import json
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

sessions = {}


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body, cookie=None):
        self.send_response(status)
        if cookie:
            self.send_header("Set-Cookie", f"session={cookie}; Max-Age=3600")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        token = uuid.uuid4().hex
        sessions[f"session={token}"] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["name"]
        self.reply(200, {}, token)

    def do_GET(self):
        name = sessions.get(self.headers["Cookie"])
        if self.path == "/broken":
            print("KeyError: 'price'", flush=True)
            self.reply(500, {})
        elif self.path == "/busy":
            self.reply(429, {})
        elif self.path != "/users/7":
            self.reply(404, {})
        elif name:
            now = datetime.datetime.now(datetime.UTC).isoformat()
            self.reply(200, {"name": name, "key": str(uuid.uuid4()), "seen": now})
        else:
            self.reply(401, {})


HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
