"""What the rows about fresh stacks share: their projects, and what a run of short tests costs.

CPU time and memory are the whole machine's, so they need a quiet one. A process that ends with its PID namespace
adds nothing to its parent's resource usage, and that is how a stack's processes end.
"""

import fcntl
import json
import os
import shutil
import statistics
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness import REPOSITORY, Bench

FALLBACK = "Starting each stack anew"
#: The fewest tests for which a snapshot is taken.
FEW = 2
MEMORY_INTERVAL = 0.05
NOT_COPIED = ("tests", ".venv", "__pycache__", "node_modules")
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
    source: Path
    step: Mapping[str, object]
    snapshots: bool = True

    @contextmanager
    def copy(self, tests: int) -> Iterator[Path]:
        """A copy with so many tests. Its path is always the same, since set-up steps are cached by it."""
        folder = self.bench.cache / "projects" / self.source.name
        folder.parent.mkdir(exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(self.source, folder, ignore=shutil.ignore_patterns(*NOT_COPIED))
            listed = [{"name": f"test {number}", "steps": [self.step]} for number in range(tests)]
            (folder / "tests").mkdir()
            (folder / "tests/short.sandtest.yaml").write_text(json.dumps({"tests": listed}))
            with (folder / "sandtest.toml").open("a") as config:
                config.write(f"\n[tests]\nsnapshot = {json.dumps(self.snapshots)}\n")
            yield folder

    def run(self, tests: int, *options: str) -> Cost:
        """Runs so many tests. All must pass, and sandtest must not give up on snapshots."""
        with self.copy(tests) as folder, memory_samples() as memory:
            start, busy = time.perf_counter(), busy_ms()
            done = self.bench.complete([self.bench.binary, "test", *options], folder)
            ms, cpu_ms = (time.perf_counter() - start) * 1000, busy_ms() - busy
        if FALLBACK in done.stderr:
            raise RuntimeError(f"sandtest fell back to real starts for {self.source}:\n{done.stderr}")
        if not done.stdout.rstrip().endswith(f"{tests} passed, 0 failed"):
            raise RuntimeError(f"expected {tests} tests to pass:\n{done.stdout[-2000:]}")
        return Cost(ms, cpu_ms, max(memory) - memory[0])

    def per_test(self, tests: int, *options: str) -> Cost:
        """What one more test costs, on one stack at a time. The first start, the saving and the end cancel out."""
        few, many = (self.run(count, "--jobs", "1", *options) for count in (FEW, tests))
        more = tests - FEW
        return Cost((many.ms - few.ms) / more, (many.cpu_ms - few.cpu_ms) / more, many.mib)

    def without_snapshots(self) -> "Project":
        """The same, with a real start for each stack."""
        return replace(self, snapshots=False)


def notes(bench: Bench) -> Project:
    """`examples/notes`."""
    return Project(bench, REPOSITORY / "examples/notes", NOTE)


def app(bench: Bench, name: str) -> Project:
    """One of `bench/apps`."""
    return Project(bench, REPOSITORY / "bench/apps" / name, SALE)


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
