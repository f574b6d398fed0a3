"""The least that an MCP client must do."""

import itertools
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness import COMMAND_TIMEOUT, Bench


@contextmanager
def client(bench: Bench) -> Iterator[Callable[..., None]]:
    """Starts a server, and gives a function that calls one of its tools, which must succeed."""
    env = {**bench.env, "SANDTEST_MCP_HOST_PATHS": f"{bench.work}:{bench.cache}"}
    with subprocess.Popen(
        [bench.binary, "mcp"], cwd=bench.work, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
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
