"""The least that a JSON API can be, so that the benchmark's time is its clients'.

`GET /items/N` answers with item N, and `GET /wait/N` does so after N milliseconds.
"""

import json
import os
import socket
import time


def answer(path: str) -> bytes:
    """The whole response to a request for `path`."""
    _, kind, digits = path.split("/")
    number = int(digits)
    if kind == "wait":
        time.sleep(number / 1000)
    body = json.dumps({"id": number, "name": f"item {number}", "tags": ["new", "small"], "owner": {"active": True}})
    return f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


def serve() -> None:
    """Takes one connection at a time, as both clients make them."""
    listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
    while True:
        connection = listener.accept()[0]
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection:
            try:
                while request := connection.recv(65536):
                    connection.sendall(answer(request.split()[1].decode()))
            except ConnectionError:
                pass


if __name__ == "__main__":
    serve()
