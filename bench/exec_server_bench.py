# /// script
# requires-python = ">=3.11"
# dependencies = ["websockets>=15"]
# ///
"""Compare the speed of two Codex exec-servers.

    uv run exec_server_bench.py ws://127.0.0.1:4500 ws://127.0.0.1:4501 --workdir /tmp

Samples alternate between the servers (AB, BA, AB, ...) so that background load
hits both alike. All figures are times, so a ratio B/A below 1 means B is
faster. Pass one URL twice to see the noise. Bulk transfers include this
client's JSON and base64 work, which pulls their ratios towards 1.
"""

import argparse
import asyncio
import base64
import itertools
import json
import random
import statistics
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import PurePosixPath
from typing import Any, TypeVar

from websockets.asyncio.client import ClientConnection, connect

T = TypeVar("T")
Sampler = Callable[["Target"], Awaitable[float]]

MIB = 1024 * 1024
OUTPUT_SIZE = 16 * MIB
SAMPLE_TIMEOUT = 60
SMALL_FILE = random.Random(1).randbytes(4096)
LARGE_FILE = random.Random(2).randbytes(4 * MIB)

# Each response leaves in one write with Nagle off, so the server adds no stalls.
WEB_SERVER = r"""
import sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.wfile.write(
            b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
            b"2\r\nok\r\n0\r\n\r\n"
        )

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
"""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


class Target:
    """One server under measurement, used one request at a time."""

    def __init__(self, socket: ClientConnection, directory: PurePosixPath, path: str) -> None:
        self.socket = socket
        self.directory = directory
        self.path = path
        self.ids = itertools.count(1)
        self.early: list[Any] = []
        self.web_url: str | None = None

    async def call(self, method: str, /, **params: object) -> Any:
        request = {"id": next(self.ids), "method": method, "params": params}
        await self.socket.send(json.dumps(request))
        while "id" not in (message := json.loads(await self.socket.recv())):
            self.early.append(message)
        require("result" in message, f"{method} failed: {message}")
        return message["result"]

    async def notification(self) -> tuple[str, Any]:
        message = self.early.pop(0) if self.early else json.loads(await self.socket.recv())
        return message["method"], message["params"]

    async def delta(self) -> Any:
        """The next piece of a streamed body. Notices about processes may come between."""
        while True:
            method, params = await self.notification()
            if method == "http/request/bodyDelta":
                return params

    async def start(self, *argv: str, **extra: object) -> str:
        process_id = uuid.uuid4().hex
        await self.call(
            "process/start",
            processId=process_id,
            argv=argv,
            cwd=self.directory.as_uri(),
            env={"PATH": self.path},
            tty=False,
            **extra,
        )
        return process_id

    async def run(self, *argv: str) -> int:
        """Run a process until it closes and return the size of its output."""
        await self.start(*argv)
        size = 0
        while True:
            method, params = await self.notification()
            if method == "process/closed":
                return size
            require(params.get("exitCode", 0) == 0, f"{argv} failed: {params}")
            size += len(base64.b64decode(params.get("chunk", "")))

    async def start_web_server(self) -> str:
        process_id = await self.start("python3", "-c", WEB_SERVER, pipeStdin=True)
        line = b""
        while not line.endswith(b"\n"):
            line += base64.b64decode((await self.notification())[1]["chunk"])
        self.web_url = f"http://127.0.0.1:{int(line)}/"
        return process_id

    def http_get(self, **extra: object) -> Awaitable[Any]:
        request_id = uuid.uuid4().hex
        return self.call(
            "http/request",
            method="GET",
            url=self.web_url,
            requestId=request_id,
            **extra,
        )

    def file_uri(self, data: bytes) -> str:
        return (self.directory / f"{len(data)}.bin").as_uri()


@asynccontextmanager
async def open_target(url: str, workdir: PurePosixPath, options: argparse.Namespace) -> AsyncIterator[Target]:
    headers = {"Authorization": f"Bearer {options.token}"} if options.token else {}
    async with connect(url, additional_headers=headers, max_size=None, compression=None, proxy=None) as socket:
        target = Target(socket, workdir / f"bench-{uuid.uuid4().hex[:12]}", options.path)
        await target.call("initialize", clientName="bench")
        await socket.send(json.dumps({"method": "initialized"}))
        directory = target.directory.as_uri()
        await target.call("fs/createDirectory", path=directory, recursive=True)
        web_server = await target.start_web_server()
        try:
            yield target
        finally:
            await target.call("process/terminate", processId=web_server)
            await target.call("fs/remove", path=directory, recursive=True, force=True)


async def timed(work: Awaitable[T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = await work
    return time.perf_counter() - started, result


async def empty_call(target: Target) -> float:
    seconds, _ = await timed(target.call("environment/status"))
    return seconds


async def process_round_trip(target: Target) -> float:
    seconds, _ = await timed(target.run("true"))
    return seconds


async def process_output(target: Target) -> float:
    seconds, size = await timed(target.run("head", "-c", str(OUTPUT_SIZE), "/dev/zero"))
    require(size == OUTPUT_SIZE, f"got {size} of {OUTPUT_SIZE} output bytes")
    return seconds


def file_write(data: bytes) -> Sampler:
    encoded = base64.b64encode(data).decode()

    async def sample(target: Target) -> float:
        path = target.file_uri(data)
        seconds, _ = await timed(target.call("fs/writeFile", path=path, dataBase64=encoded))
        return seconds

    return sample


def file_read(data: bytes) -> Sampler:
    """Reads the file that file_write(data) left behind."""

    async def sample(target: Target) -> float:
        seconds, result = await timed(target.call("fs/readFile", path=target.file_uri(data)))
        require(base64.b64decode(result["dataBase64"]) == data, "wrong file content")
        return seconds

    return sample


async def http_buffered(target: Target) -> float:
    seconds, response = await timed(target.http_get())
    require(base64.b64decode(response["bodyBase64"]) == b"ok", "wrong response body")
    return seconds


async def http_first_delta(target: Target) -> float:
    started = time.perf_counter()
    await target.http_get(streamResponse=True)
    delta = await target.delta()
    seconds = time.perf_counter() - started
    require(base64.b64decode(delta["deltaBase64"]) == b"ok", "wrong first delta")
    while not delta["done"]:
        delta = await target.delta()
    return seconds


# (label, sampler, bytes moved by a bulk transfer)
MEASUREMENTS: list[tuple[str, Sampler, int]] = [
    ("empty call", empty_call, 0),
    ("process round trip (true)", process_round_trip, 0),
    ("process output, 16 MiB", process_output, OUTPUT_SIZE),
    ("file write, 4 KiB", file_write(SMALL_FILE), 0),
    ("file read, 4 KiB", file_read(SMALL_FILE), 0),
    ("file write, 4 MiB", file_write(LARGE_FILE), len(LARGE_FILE)),
    ("file read, 4 MiB", file_read(LARGE_FILE), len(LARGE_FILE)),
    ("http/request", http_buffered, 0),
    ("first streamed delta", http_first_delta, 0),
]


async def interleaved_medians(sampler: Sampler, targets: list[Target], runs: int) -> list[float]:
    samples: dict[Target, list[float]] = {target: [] for target in targets}
    for round_number in range(runs + 1):
        for target in reversed(targets) if round_number % 2 else targets:
            async with asyncio.timeout(SAMPLE_TIMEOUT):
                samples[target].append(await sampler(target))
    return [statistics.median(samples[target][1:]) for target in targets]  # 0 warms up


def format_row(label: str, a: float, b: float, size: int) -> str:
    rates = f"  ({size / MIB / a:.0f} and {size / MIB / b:.0f} MiB/s)" if size else ""
    return f"{label:28}{a * 1000:10.3f}{b * 1000:10.3f}{b / a:8.2f}{rates}"


async def main(options: argparse.Namespace) -> None:
    async with (
        open_target(options.url_a, options.workdir, options) as a,
        open_target(options.url_b, options.workdir_b or options.workdir, options) as b,
    ):
        print(f"{'median':28}{'A ms':>10}{'B ms':>10}{'B/A':>8}")
        for label, sampler, size in MEASUREMENTS:
            runs = max(3, options.runs // 5) if size else options.runs
            median_a, median_b = await interleaved_medians(sampler, [a, b], runs)
            print(format_row(label, median_a, median_b, size), flush=True)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("url_a", help="ws:// URL of the baseline server")
    add("url_b", help="ws:// URL of the server to compare with it")
    add(
        "--workdir",
        type=PurePosixPath,
        default=PurePosixPath("/tmp"),
        help="writable absolute directory in the served environments",
    )
    add("--workdir-b", type=PurePosixPath, help="a different one for the second server")
    add("--path", default="/usr/local/bin:/usr/bin:/bin", help="PATH for processes")
    add("--token", help="bearer token, sent to both servers")
    add("--runs", type=int, default=50, help="samples each; a fifth for bulk transfers")
    return parser.parse_args()


if __name__ == "__main__":
    asyncio.run(main(parse_options()))
