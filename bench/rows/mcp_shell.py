"""Row 9: one command through the MCP server."""

import os
import subprocess

from harness import Bench, Result, timed
from rows._mcp import client

ROWS = ("9",)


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
