"""Row 11: many long-lived sandboxes at once, each with its own Postgres."""

import json
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Bench, Result
from rows._database import project

ROWS = ("11",)
MIB_EACH = 25


def proportional_mib(prefix: str) -> float:
    """The memory of the keepers whose names start with `prefix`, and of all beneath them.

    A page that several processes share is divided among them.
    """
    parents: dict[int, int] = {}
    family: set[int] = set()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parents[int(process.name)] = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            if (process / "cmdline").read_bytes().startswith(f"sandtest-keeper\0{prefix}".encode()):
                family.add(int(process.name))
        except (FileNotFoundError, ProcessLookupError):
            continue  # It has just ended, so it is none of ours.
    if not family:
        raise RuntimeError("no keeper is running")
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    lines = (line for pid in family for line in rollup(pid))
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def rollup(pid: int) -> list[str]:
    """The kernel's totals for a process; none for the backend of a connection that has just closed."""
    try:
        return Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return []


def measure(bench: Bench) -> list[Result]:
    """Starts each sandbox and asks its database a question, with as many under way as there are cores."""
    folder, prefix = project(bench, 50), f"bench-{os.getpid()}-"
    few, many = (2, 20) if bench.quick else (20, 200)
    memory: dict[int, list[float]] = {few: [], many: []}

    def start(name: str) -> None:
        bench.sandtest("up", "--name", name, cwd=folder)
        if (rows := bench.sandtest("psql", "--name", name, "-XAtc", "select count(*) from t1")) != "20\n":
            raise RuntimeError(f"{name} has {rows!r} rows")

    def remove_all() -> None:
        names = [stack["name"] for stack in json.loads(bench.sandtest("ls", "--json"))]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: name.startswith(prefix) and bench.sandtest("down", "--name", name), names))

    def contender(count: int) -> Callable[[], float]:
        def once() -> float:
            begin = time.perf_counter()
            try:
                with ThreadPoolExecutor(os.cpu_count()) as pool:
                    list(pool.map(start, (f"{prefix}{number}" for number in range(count))))
                elapsed = time.perf_counter() - begin
                memory[count].append(proportional_mib(prefix) / count)
            finally:
                remove_all()
            return elapsed * 1000

        return once

    ours, peer = bench.interleave(3, contender(many), contender(few))
    each, each_of_few = (statistics.median(memory[count]) for count in (many, few))
    work, beside = f"{many} sandboxes, each with Postgres", f"{few} of them"
    return [
        Result("11", work, ours, beside, peer, "at most 12x", ours <= 12 * peer),
        Result("11", "The memory of each", each, beside, each_of_few, f"{MIB_EACH} MiB", each <= MIB_EACH, "MiB"),
    ]
