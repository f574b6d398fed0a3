"""Row 9: one command through the MCP server."""

import itertools
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness import COMMAND_TIMEOUT, Bench, Result, timed

ROWS = ("9",)


@contextmanager
def client(bench: Bench) -> Iterator[Callable[..., None]]:
    """Starts a server, and gives a function that calls one of its tools, which must succeed."""
    with subprocess.Popen(
        [bench.binary, "mcp"], cwd=bench.work, env=bench.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        requests, answers, ids = server.stdin, server.stdout, itertools.count()
        assert requests and answers
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }

        def call(tool: str, **arguments: object) -> None:
            params = {"name": tool, "arguments": arguments, "_meta": meta}
            request = {"jsonrpc": "2.0", "id": next(ids), "method": "tools/call", "params": params}
            requests.write(json.dumps(request) + "\n")
            requests.flush()
            answer = json.loads(answers.readline())
            if "error" in answer or answer["result"]["isError"]:
                raise RuntimeError(f"{tool} failed: {answer}")

        yield call
        requests.close()
        server.wait(COMMAND_TIMEOUT)


def measure(bench: Bench) -> list[Result]:
    """Runs `true` in a sandbox that is up, and on the host."""
    name = f"bench-{os.getpid()}"
    with client(bench) as call:
        call("sandbox_create", name=name)
        try:
            ours, peer = bench.interleave(
                500,
                timed(lambda: call("sandbox_shell", name=name, command="true", treatNonZeroAsError=True)),
                # No timeout: with one, Python polls for the exit and so rounds it up.
                timed(lambda: subprocess.run(["/bin/sh", "-c", "true"], check=True)),
            )
        finally:
            call("sandbox_remove", name=name, force=True)
    work = "MCP `sandbox_shell` of `true`"
    return [Result("9", work, ours, "spawning `sh -c true`", peer, "at most 2 ms more", ours <= peer + 2)]
