"""`GET /body/N` answers with N MiB, and `GET /log/N` first writes N MiB to the log, in lines of 128 bytes."""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

MIB = (b'{"level":"info","message":"' + b"x" * 98 + b'"}\n') * 8192


class Flood(BaseHTTPRequestHandler):
    """Holds no more than one MiB itself."""

    def do_GET(self) -> None:
        """Answers both kinds of request."""
        _, kind, digits = self.path.split("/")
        logged, sent = (int(digits), 0) if kind == "log" else (0, int(digits))
        sys.stdout.buffer.writelines([MIB] * logged)
        self.send_response(200)
        self.send_header("content-length", str(sent * len(MIB)))
        self.end_headers()
        self.wfile.writelines([MIB] * sent)


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Flood).serve_forever()
