"""HTTP calls to the control API."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

# The oldest version of the control API that this package works with.
API_VERSION = 2

Json = dict[str, Any]


class SandtestError(Exception):
    """sandtest has refused a call."""


class StackError(SandtestError):
    """sandtest or its stack has failed, so no further test can run."""


class _Connection(HTTPConnection):
    """Sends a request's head and body together, since each packet has to be passed out of the sandbox."""

    _unsent = b""

    def send(self, data: Any) -> None:
        self._unsent += data

    def flush(self) -> None:
        data, self._unsent = self._unsent, b""
        super().send(data)


class Session:
    """This process's own stack. It ends when the session is closed, or the process ends."""

    def __init__(self, url: str, token: str) -> None:
        self._lifeline, self._connection = (_Connection(urlsplit(url).netloc) for _ in range(2))
        self._lock = threading.Lock()
        body = {"version": API_VERSION, "pid": os.getpid()}
        _send(self._lifeline, token, "POST", "sessions", body)
        self._response = _receive(self._lifeline)
        opened = json.loads(self._response.readline())
        self._token: str = opened["token"]
        self.variables: dict[str, str] = opened["variables"]
        self.certificate: str | None = opened["certificate"]
        self.proxy: str | None = opened.get("proxy")
        self._has_unread_response = False
        # A test may forbid new sockets.
        self._connection.connect()

    def get(self, path: str) -> Json:
        return self._call("GET", path, None)

    def post(self, path: str, **body: object) -> Json:
        return self._call("POST", path, body)

    def notify(self, path: str, **body: object) -> None:
        """Like `post`, but sandtest works while the runner goes on. The next call raises any error."""
        with self._lock:
            self._read_unread()
            _send(self._connection, self._token, "POST", path, body)
            self._has_unread_response = True

    def close(self) -> None:
        try:
            with self._lock:
                self._read_unread()
        finally:
            self._lifeline.close()
            self._connection.close()

    def _call(self, method: str, path: str, body: Json | None) -> Json:
        with self._lock:
            self._read_unread()
            _send(self._connection, self._token, method, path, body)
            response: Json = json.load(_receive(self._connection))
        return response

    def _read_unread(self) -> None:
        if self._has_unread_response:
            self._has_unread_response = False
            _receive(self._connection).read()


@contextmanager
def _reaching_sandtest() -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException) as error:
        raise StackError(f"cannot reach sandtest: {error}") from None


def _send(connection: _Connection, token: str, method: str, path: str, body: Json | None) -> None:
    # A parameter of a test may be text that is not valid Unicode.
    data = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
    with _reaching_sandtest():
        connection.request(method, f"/v1/{path}", data, {"Authorization": f"Bearer {token}"})
        connection.flush()


def _receive(connection: HTTPConnection) -> HTTPResponse:
    with _reaching_sandtest():
        response = connection.getresponse()
    if response.status != 200:
        kind = StackError if response.status == 503 else SandtestError
        raise kind(json.load(response)["error"])
    return response
