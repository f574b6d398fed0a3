"""Serves the files of its folder, and has a few routes that misbehave."""

import os
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/flood"):
            print("noise\n" * 20_000, end="")
        print("asked for", self.path)
        if self.path == "/exit":
            os._exit(3)
        if self.path == "/third-time":
            with open("/tmp/asked", "a") as asked:
                print(self.headers["Host"], file=asked)
            times = Path("/tmp/asked").read_text().count("\n")
            self.send_response(302 if times >= 3 else 503)
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, format: str, *args: object) -> None:
        pass


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
