"""What the rows about fresh stacks share: their projects, and what a run of short tests costs.

CPU time and memory are the whole machine's, so they need a quiet one. A process that ends with its PID namespace
adds nothing to its parent's resource usage, and that is how a stack's processes end.
"""

import json
import os
import shutil
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import REPOSITORY, Bench
from rows import _notes

FALLBACK = "Starting each stack anew"
#: The fewest tests for which a snapshot is taken.
FEW = 2
MEMORY_INTERVAL = 0.05
#: Passes only if Postgres, Valkey and the app's memory are all as they started.
SALE = {"request": "POST /sales/250", "expect": {"json": {"id": 1, "counted": 1, "served": 1}}}
#: Passes only on a database that has been reset.
NOTE = {
    "request": "POST /notes",
    "headers": {"Authorization": "Bearer ada-key"},
    "json": {"title": "New"},
    "expect": {"status": 201, "json": {"id": 2}},
}


@dataclass(frozen=True)
class Cost:
    """What a run took, or one of its tests. The memory is the peak of the whole run."""

    ms: float
    cpu_ms: float
    mib: float


@dataclass(frozen=True)
class Project:
    """A stack, and the one step that each of its tests has."""

    bench: Bench
    folder: Path
    step: Mapping[str, object]

    def run(self, tests: int, *options: str) -> Cost:
        """Runs so many tests. All must pass, and sandtest must not give up on snapshots."""
        listed = [{"name": f"test {number}", "steps": [self.step]} for number in range(tests)]
        file = self.folder / "tests/short.sandtest.yaml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps({"tests": listed}))
        with memory_samples() as memory:
            start, busy = time.perf_counter(), busy_ms()
            done = self.bench.complete([self.bench.binary, "test", *options, file], self.folder)
            ms, cpu_ms = (time.perf_counter() - start) * 1000, busy_ms() - busy
        if FALLBACK in done.stderr:
            raise RuntimeError(f"sandtest fell back to real starts for {self.folder.name}:\n{done.stderr}")
        if not done.stdout.rstrip().endswith(f"{tests} passed, 0 failed"):
            raise RuntimeError(f"expected {tests} tests to pass:\n{done.stdout[-2000:]}")
        return Cost(ms, cpu_ms, max(memory) - memory[0])

    def per_test(self, tests: int, *options: str) -> Cost:
        """What one more test costs, on one stack at a time. The first start, the saving and the end cancel out."""
        few, many = (self.run(count, "--jobs", "1", *options) for count in (FEW, tests))
        more = tests - FEW
        return Cost((many.ms - few.ms) / more, (many.cpu_ms - few.cpu_ms) / more, many.mib)

    def without_snapshots(self) -> "Project":
        """A copy in which each stack really starts."""
        folder = shutil.copytree(self.folder, self.folder.with_name(f"{self.folder.name}-started"))
        with (folder / "sandtest.toml").open("a") as config:
            config.write("\n[tests]\nsnapshot = false\n")
        return Project(self.bench, folder, self.step)


def notes(bench: Bench) -> Project:
    """A copy of `examples/notes`."""
    return Project(bench, _notes.copy(bench, "notes"), NOTE)


def app(bench: Bench, name: str) -> Project:
    """A copy of one of `bench/apps`."""
    return Project(bench, shutil.copytree(REPOSITORY / "bench/apps" / name, bench.work / name), SALE)


def median(costs: list[Cost]) -> Cost:
    """The median of each figure."""
    return Cost(*map(statistics.median, zip(*((cost.ms, cost.cpu_ms, cost.mib) for cost in costs), strict=True)))


def busy_ms() -> float:
    """How long all processors have worked since the machine started."""
    user, nice, system, _idle, _iowait, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) * 1000 / os.sysconf("SC_CLK_TCK")


def used_mib() -> float:
    """The machine's memory that no file on a disk backs."""
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return (int(sizes["AnonPages:"]) + int(sizes["Shmem:"])) / 1024


@contextmanager
def memory_samples() -> Iterator[list[float]]:
    """A list that starts with `used_mib()`, and gains more samples until the block ends."""
    samples, ended = [used_mib()], threading.Event()

    def sample() -> None:
        while not ended.wait(MEMORY_INTERVAL):
            samples.append(used_mib())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        ended.set()
        sampler.join()
