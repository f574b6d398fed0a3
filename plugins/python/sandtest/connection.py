"""HTTP calls to the control API."""

from __future__ import annotations

import json
import os
import threading
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import urlsplit

# The oldest version of the control API that this package works with.
API_VERSION = 1

Json = dict[str, Any]


class SandtestError(Exception):
    """sandtest has refused a call."""


class StackError(SandtestError):
    """sandtest or its stack has failed, so no further test can run."""


class Session:
    """This process's own stack. It ends when the session is closed, or the process ends."""

    def __init__(self, url: str, token: str) -> None:
        self._lifeline, self._connection = (HTTPConnection(urlsplit(url).netloc) for _ in range(2))
        self._lock = threading.Lock()
        body = {"version": API_VERSION, "pid": os.getpid()}
        self._response = _send(self._lifeline, token, "POST", "sessions", body)
        opened = json.loads(self._response.readline())
        self._token: str = opened["token"]
        self.variables: dict[str, str] = opened["variables"]
        self.certificate: str | None = opened["certificate"]
        # A test may forbid new sockets.
        self._connection.connect()

    def get(self, path: str) -> Json:
        return self._call("GET", path, None)

    def post(self, path: str, **body: object) -> Json:
        return self._call("POST", path, body)

    def close(self) -> None:
        self._lifeline.close()
        self._connection.close()

    def _call(self, method: str, path: str, body: Json | None) -> Json:
        with self._lock:
            response: Json = json.load(_send(self._connection, self._token, method, path, body))
        return response


def _send(connection: HTTPConnection, token: str, method: str, path: str, body: Json | None) -> HTTPResponse:
    # A parameter of a test may be text that is not valid Unicode.
    data = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
    try:
        connection.request(method, f"/v1/{path}", data, {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
    except (OSError, HTTPException) as error:
        raise StackError(f"cannot reach sandtest: {error}") from None
    if response.status != 200:
        kind = StackError if response.status == 503 else SandtestError
        raise kind(json.load(response)["error"])
    return response
