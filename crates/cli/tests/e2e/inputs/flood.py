"""Answers each path with more than sandtest takes."""

import contextlib
import gzip
import itertools
import os
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MIB = 1 << 20
EVENTS = ("Content-Type", "text/event-stream")
JSON = ("Content-Type", "application/json")
ANSWERS: dict[str, tuple[tuple[str, str], Iterable[bytes]]] = {
    "/body": (JSON, itertools.repeat(b" " * MIB)),
    "/bomb": (("Content-Encoding", "gzip"), itertools.repeat(gzip.compress(b" " * MIB))),
    "/values": (JSON, [b"[", b"0," * 9_000_000, b"0]"]),
    "/deep": (JSON, [b"[" * MIB]),
    "/header": (("X-Long", "x" * 64 * MIB), []),
    "/event": (EVENTS, itertools.repeat(b"data: " + b"x" * MIB)),
    "/events": (EVENTS, itertools.repeat(b"data: " + b"x" * MIB + b"\n\n")),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        header, chunks = ANSWERS[self.path]
        self.send_response(200)
        self.send_header(*header)
        with contextlib.suppress(ConnectionError):
            self.end_headers()
            self.wfile.writelines(chunks)


ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
