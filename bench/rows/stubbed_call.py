"""Row 8: an HTTPS call to a stub, on a connection that is kept.

The client and its peer both run in the sandbox, as this same file.
"""

import http.client
import json
import os
import shutil
import socket
import ssl
import statistics
import subprocess
import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness import Bench, Result

ROWS = ("8",)
ANSWER = b'{"id":"ch_1","paid":true}'
STUBS = f"[{{ name: charge, request: 'GET https://api.example.com/*', respond: {{ json: {ANSWER.decode()} }} }}]"


def measure(bench: "Bench") -> "list[Result]":
    """Starts a sandbox with one stub, and has the client in it time both servers."""
    from harness import Result

    (bench.work / "sandtest.toml").write_text('sandbox.packages = ["python=3.13"]\nnetwork.stubs = "stubs.yaml"\n')
    (bench.work / "stubs.yaml").write_text(STUBS)
    shutil.copy(__file__, bench.work / "client.py")
    ours, peer = json.loads(bench.sandtest("run", "--", "python", "client.py", str(bench.rounds(2000))))
    work = "Outbound stubbed HTTPS call, connection kept"
    return [Result("8", work, ours, "the same response from loopback", peer, "at most 1 ms more", ours <= peer + 1)]


def start_peer() -> http.client.HTTPSConnection:
    """Forks the least that an HTTPS server can be, which parses nothing, and connects to it."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=localhost -keyout key -out crt"
    subprocess.run(["openssl", *request.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("crt", "key")
    listener = socket.create_server(("127.0.0.1", 0))
    if os.fork() == 0:
        client = context.wrap_socket(listener.accept()[0], server_side=True)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        head = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(ANSWER)}\r\n\r\n"
        while client.recv(65536):
            client.sendall(head.encode() + ANSWER)
        os._exit(0)
    trusting = ssl.create_default_context(cafile="crt")
    return http.client.HTTPSConnection("localhost", listener.getsockname()[1], context=trusting)


def call(connection: http.client.HTTPSConnection) -> float:
    """One request and its whole answer, in milliseconds."""
    start = time.perf_counter()
    connection.request("GET", "/v1/charges/ch_1")
    answer = connection.getresponse().read()
    elapsed = time.perf_counter() - start
    if answer != ANSWER:
        raise RuntimeError(f"{connection.host} answered {answer!r}")
    return elapsed * 1000


if __name__ == "__main__":
    peer = start_peer()
    connections = [http.client.HTTPSConnection("api.example.com"), peer]
    # The first round connects.
    samples = [[call(connection) for connection in connections] for _ in range(1 + int(sys.argv[1]))][1:]
    print(json.dumps([statistics.median(column) for column in zip(*samples, strict=True)]))
