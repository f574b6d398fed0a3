"""Starts `examples/notes` and sends the requests of its tests, with no sandtest. Prints the milliseconds.

Run it in the app's folder, in a new network namespace, with the folder of Postgres's socket as its argument.
It checks only statuses, resets nothing, and does not count stopping the app.
"""

import email
import email.policy
import fcntl
import json
import queue
import socket
import struct
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler, HTTPServer
from socketserver import StreamRequestHandler, TCPServer

APP_PORT, MODEL_PORT, MAIL_PORT = 8080, 8081, 8025
PATIENCE_SECONDS = 60
mailbox: queue.Queue[str] = queue.Queue()


class Model(BaseHTTPRequestHandler):
    """Streams one answer, and is overloaded from then on."""

    overloaded = False

    def do_POST(self) -> None:
        """Answers a chat completion."""
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(503 if Model.overloaded else 200)
        self.end_headers()
        chunk = {"choices": [{"index": 0, "delta": {"content": "The engine weaves algebra."}}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())
        Model.overloaded = True


class Mail(StreamRequestHandler):
    """Says yes to everything."""

    def handle(self) -> None:
        """Takes one message."""
        self.wfile.write(b"220\r\n")
        for line in self.rfile:
            if line.upper() == b"DATA\r\n":
                self.wfile.write(b"354\r\n")
                data = b"".join(iter(self.rfile.readline, b".\r\n"))
                mailbox.put(email.message_from_bytes(data, policy=email.policy.default).get_content())
            self.wfile.write(b"221\r\n" if line.upper() == b"QUIT\r\n" else b"250\r\n")


def send(status: int, line: str, body: object = None, key: str = "ada-key") -> HTTPResponse:
    """Sends a request that must get `status`."""
    connection = HTTPConnection("localhost", APP_PORT, timeout=PATIENCE_SECONDS)
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    method, path = line.split()
    connection.request(method, path, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    if response.status != status:
        raise RuntimeError(f"{line} gave {response.status}")
    return response


def expect_event(stream: HTTPResponse, name: str) -> None:
    """Reads up to that event."""
    if f"event: {name}\n".encode() not in stream:
        raise RuntimeError(f"no {name} event came")


def requests() -> None:
    """The tests' requests, in an order that needs no reset."""
    send(401, "GET /notes", key="none").read()
    send(201, "POST /notes", {"title": "Grüße", "body": "From Berlin"}).read()
    send(200, "GET /notes/2").read()
    send(422, "POST /notes", {"title": ""}).read()
    send(204, "DELETE /notes/2").read()
    send(200, "GET /notes").read()
    send(200, "GET /notes/1").read()
    send(404, "GET /notes/1", key="grace-key").read()
    with send(200, "GET /notes/feed") as feed:
        expect_event(feed, "listening")
        send(201, "POST /notes", {"title": "Fresh"}).read()
        expect_event(feed, "created")
    send(202, "POST /signup", {"email": "alan@example.com"}).read()
    link = mailbox.get(timeout=PATIENCE_SECONDS).split()[-1]
    send(200, "GET /notes", key=json.load(send(200, f"GET {link}"))["api_key"]).read()
    send(404, f"GET {link}").read()
    send(422, "POST /signup", {"email": "alan"}).read()
    expect_event(send(200, "POST /notes/1/summary"), "done")
    expect_event(send(200, "POST /notes/1/summary"), "error")


def wait_until_ready(app: subprocess.Popen[bytes]) -> None:
    """Asks for the app's health until it answers."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while app.poll() is None and time.monotonic() < deadline:
        try:
            send(200, "GET /healthz").read()
        except ConnectionRefusedError:
            time.sleep(0.005)
        else:
            return
    raise RuntimeError("the app did not get ready")


def main() -> None:
    """Times one run."""
    set_flags, loopback_up = 0x8914, struct.pack("16sh22x", b"lo", 1)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, loopback_up)
    for server in (HTTPServer(("127.0.0.1", MODEL_PORT), Model), TCPServer(("127.0.0.1", MAIL_PORT), Mail)):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    env = {
        "DATABASE_URL": f"postgresql://postgres@/app?host={sys.argv[1]}",
        "APP_URL": "",
        "OPENAI_API_KEY": "made-up",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{MODEL_PORT}",
        "SMTP_HOST": "127.0.0.1",
        "SMTP_PORT": str(MAIL_PORT),
    }

    start = time.perf_counter()
    argv = [".venv/bin/uvicorn", "app.main:app", "--port", str(APP_PORT)]
    with subprocess.Popen(argv, env=env, stdout=sys.stderr) as app:
        try:
            wait_until_ready(app)
            requests()
            print((time.perf_counter() - start) * 1000)
        finally:
            app.kill()


if __name__ == "__main__":
    main()
