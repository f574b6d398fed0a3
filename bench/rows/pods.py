"""Row `pods`: what a Kubernetes pod costs, beside a namespace sandbox of the same image.

It runs on the cluster of the current kubeconfig, and only if `SANDTEST_BENCH_IMAGE` names an image with a shell.
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from pathlib import Path

from harness import QUICK_RESET, Bench, Result, timed

ROWS = ("pods",)
BACKENDS = ("kubernetes", "namespace")
MIB = 1 << 20
PAYLOAD_MIB = 100
TESTS = 200
STACKS = 5
DATABASE = "[postgres]\nmigrations = 'schema.sql'\n"
WAIT = {"run": "sleep 600", "timeout": "10m"}
INSERT = {"sql": "insert into t values (1)"}


@dataclass(frozen=True)
class Usage:
    """What a client has used so far."""

    clock_ms: float
    processor_ms: float
    memory_mib: float
    open_files: float

    @staticmethod
    def of(pid: int) -> "Usage":
        """Of that process alone, without its children."""
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        user, system, pages = (int(fields[index]) for index in (11, 12, 21))
        return Usage(
            time.perf_counter() * 1000,
            (user + system) * 1000 / os.sysconf("SC_CLK_TCK"),
            pages * os.sysconf("SC_PAGE_SIZE") / MIB,
            len(os.listdir(f"/proc/{pid}/fd")),
        )

    def each_since(self, earlier: "Usage", count: int) -> "Usage":
        """What each of `count` things has added."""
        return Usage(*((now - then) / count for now, then in zip(astuple(self), astuple(earlier), strict=True)))


def project(bench: Bench, name: str, image: str, rest: str = "", steps: tuple[dict[str, str], ...] = ()) -> Path:
    """A folder with a `sandtest.toml` for the image, and a test for each step."""
    folder = bench.work / name
    (folder / "tests").mkdir(parents=True)
    (folder / "sandtest.toml").write_text(f"[sandbox]\nimage = {json.dumps(image)}\n{rest}")
    (folder / "schema.sql").write_text("create table t (n int)")
    tests = [{"name": str(number), "steps": [step]} for number, step in enumerate(steps)]
    (folder / "tests/all.sandtest.yaml").write_text(json.dumps({"tests": tests}))
    return folder


def at_starts(bench: Bench, folder: Path, backend: str, jobs: int, count: int) -> list[Usage]:
    """A client's usage as each of its first `count` tests starts. It is then interrupted."""
    command: list[str | Path] = [bench.binary, "test", QUICK_RESET, "--json", f"--backend={backend}", f"--jobs={jobs}"]
    with subprocess.Popen(command, cwd=folder, env=bench.env, stdout=subprocess.PIPE) as client:
        try:
            starts = (line for line in client.stdout or () if json.loads(line)["type"] == "test_started")
            return [Usage.of(client.pid) for _ in range(count) if next(starts)]
        finally:
            client.send_signal(signal.SIGINT)
            client.communicate()


def sent_mib(bench: Bench, folder: Path) -> float:
    """The agent's archive, and those that the pod holds."""
    count = "cat /sandtest/archives/* | wc -c"
    held = int(bench.sandtest("run", "--backend=kubernetes", "--", "sh", "-c", count, cwd=folder))
    agents = (bench.cache / "home").glob("cache/*/entries/pod/*/data/agent.tar.gz")
    return (held + max((agent.stat() for agent in agents), key=lambda agent: agent.st_mtime).st_size) / MIB


def measure(bench: Bench) -> list[Result]:
    """None of these has a target."""
    if not (image := os.environ.get("SANDTEST_BENCH_IMAGE")):
        print("row `pods` is left out: SANDTEST_BENCH_IMAGE is not set", file=sys.stderr)
        return []
    empty, loaded = project(bench, "empty", image), project(bench, "loaded", image)
    (loaded / "noise").write_bytes(os.urandom(PAYLOAD_MIB * MIB))
    waiting = project(bench, "waiting", image, DATABASE, (WAIT,) * STACKS)
    inserting = project(bench, "inserting", image, DATABASE, (INSERT,) * TESTS + (WAIT,))

    def row(work: str, figures: list[float], unit: str = "ms") -> Result:
        return Result("pods", work, figures[0], "on namespaces", figures[1], "none", True, unit)

    def start(folder: Path) -> list[float]:
        def contender(backend: str) -> Callable[[], float]:
            return timed(lambda: bench.sandtest("run", "--backend", backend, "--", "true", cwd=folder))

        return bench.interleave(5, *map(contender, BACKENDS))

    def one_more_stack(backend: str) -> Usage:
        one, many = (at_starts(bench, waiting, backend, jobs, jobs)[-1] for jobs in (1, STACKS))
        return many.each_since(one, STACKS - 1)

    def one_more_test(backend: str) -> Usage:
        first, *_, last = at_starts(bench, inserting, backend, 1, TESTS + 1)
        return last.each_since(first, TESTS)

    starts = [
        row("`run -- true` in an empty project, start to exit", start(empty)),
        row("The same with a migrated Postgres", start(waiting)),
        row(f"The same with {PAYLOAD_MIB} MiB of noise in the project, and no Postgres", start(loaded)),
    ]
    with_postgres, without = sent_mib(bench, waiting), sent_mib(bench, empty)
    stacks, tests = list(map(one_more_stack, BACKENDS)), list(map(one_more_test, BACKENDS))
    return [
        *starts,
        Result("pods", "Sent to a pod with Postgres", with_postgres, "without", without, "none", True, "MiB"),
        row("One more stack with Postgres: the client's processor time", [each.processor_ms for each in stacks]),
        row("The same: the client's memory", [each.memory_mib for each in stacks], "MiB"),
        row("The same: the client's open files", [each.open_files for each in stacks], "files"),
        row("A reset and a test of one `insert`", [each.clock_ms for each in tests]),
        row("The same: the client's processor time", [each.processor_ms for each in tests]),
    ]
