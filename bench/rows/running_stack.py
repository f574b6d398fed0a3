"""What `sandtest test --name` adds to its tests' own time, on a running `examples/notes`."""

import json
import os

from harness import Bench, Result, timed
from rows._notes import copy

ROWS = ("running",)
ALLOWED_MS = 100


def measure(bench: Bench) -> list[Result]:
    """Sets each whole run, resets included, beside the time that it reports for the tests' steps."""
    folder, name = copy(bench, "notes"), f"bench-{os.getpid()}"
    outputs: list[str] = []

    def run() -> None:
        outputs.append(bench.sandtest("test", "--name", name, "--json", cwd=folder))

    def steps_of_last_run() -> float:
        events = map(json.loads, outputs.pop().splitlines())
        return sum(float(event["duration_ms"]) for event in events if event["type"] == "test_finished")

    bench.sandtest("up", "--name", name, cwd=folder)
    try:
        whole, steps = bench.interleave(20, timed(run), steps_of_last_run)
    finally:
        bench.sandtest("down", "--name", name)
    work = "`sandtest test --name` on a running `examples/notes`"
    return [Result("running", work, whole, "its steps alone", steps, "at most 0.1 s more", whole <= steps + ALLOWED_MS)]
