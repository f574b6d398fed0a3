"""Rows 5 and 6: the reset between two tests that each write to three tables."""

import json
import statistics
import subprocess
import time
from itertools import pairwise
from pathlib import Path

from harness import QUICK_RESET, Bench, Result
from rows._database import project

ROWS = ("5", "6")
RESETS = 20
STEPS = [
    {"sql": "insert into t1 (name) values ('new') returning id", "expect": {"rows": [{"id": 21}]}},
    {"sql": "update t10 set n = 0 where n = 3", "expect": {"count": 1}},
    {"sql": "delete from t40 where id = 20", "expect": {"count": 1}},
]


def with_tests(folder: Path) -> Path:
    """Adds tests that pass only on a database that has been reset."""
    tests = [{"name": f"test {number}", "steps": STEPS} for number in range(RESETS + 1)]
    (folder / "tests").mkdir()
    (folder / "tests/reset.sandtest.yaml").write_text(json.dumps({"tests": tests}))
    return folder


def reset(bench: Bench, folder: Path) -> float:
    """All the time that `sandtest test` spends between one test's steps and the next's, in milliseconds."""
    argv = (bench.binary, "test", QUICK_RESET, "--json")
    with subprocess.Popen(argv, cwd=folder, env=bench.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        events = [(time.perf_counter() * 1000, json.loads(line)) for line in run.stdout or ()]
    ends = [(arrival, event["duration_ms"]) for arrival, event in events if event.get("outcome") == "passed"]
    if run.returncode != 0 or len(ends) != RESETS + 1:
        raise RuntimeError(f"the tests did not pass: {events}")
    return float(statistics.median(end - earlier - steps for (earlier, _), (end, steps) in pairwise(ends)))


def clone(bench: Bench, folder: Path, strategy: str) -> float:
    """Drops and clones the same database on the same server, with no connection to end first."""
    statements = ["-c", "drop database if exists copy", "-c", f"create database copy template app strategy {strategy}"]
    psql = ["psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-d", "postgres", "-c", r"\timing", *statements * 6]
    times = [float(line.split()[1]) for line in bench.sandtest("run", "--", *psql, cwd=folder).splitlines()]
    return statistics.median(drop + create for drop, create in zip(times[2::2], times[3::2], strict=True))


def measure(bench: Bench) -> list[Result]:
    """Sets the reset beside the quicker of Postgres's two ways to clone."""
    small, large = with_tests(project(bench, 50)), with_tests(project(bench, 300))
    ours, ours_large, *clones = bench.interleave(
        7,
        lambda: reset(bench, small),
        lambda: reset(bench, large),
        lambda: clone(bench, small, "file_copy"),
        lambda: clone(bench, small, "wal_log"),
    )
    peer = min(clones)
    return [
        Result("5", "Reset, 50 tables, 3 touched", ours, "drop and clone", peer, "4x faster", 4 * ours <= peer),
        Result(
            "6", "Reset, 300 tables, 3 touched", ours_large, "50 tables", ours, "at most 2x", ours_large <= 2 * ours
        ),
    ]
