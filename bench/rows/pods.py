"""Row `pods`: what a Kubernetes pod costs, beside a namespace sandbox of the same image.

It runs on the cluster of the current kubeconfig, and only if `SANDTEST_BENCH_IMAGE` names an image with a shell.
"""

import json
import os
import resource
import subprocess
from collections.abc import Callable
from pathlib import Path

from harness import Bench, Result, timed

ROWS = ("pods",)
BACKENDS = ("kubernetes", "namespace")
MIB = 1 << 20
PAYLOAD_MIB = 100
TESTS = 200
MANY = 5
DATABASE = "[postgres]\nmigrations = 'schema.sql'\n"


def project(bench: Bench, name: str, image: str, rest: str = "") -> Path:
    """A folder with a `sandtest.toml` for the image."""
    folder = bench.work / name
    (folder / "tests").mkdir(parents=True)
    (folder / "sandtest.toml").write_text(f"[sandbox]\nimage = {json.dumps(image)}\n{rest}")
    (folder / "schema.sql").write_text("create table t (n int)")
    return folder


def write_tests(folder: Path, count: int, step: dict[str, str]) -> None:
    """Tests that each have that one step."""
    tests = [{"name": str(number), "steps": [step]} for number in range(count)]
    (folder / "tests/all.sandtest.yaml").write_text(json.dumps({"tests": tests}))


def usage(bench: Bench, folder: Path, *arguments: str) -> resource.struct_rusage:
    """What one sandtest, which must succeed, used."""
    with subprocess.Popen([bench.binary, *arguments], cwd=folder, env=bench.env, stdout=subprocess.DEVNULL) as client:
        _, status, used = os.wait4(client.pid, 0)
    if status != 0:
        raise RuntimeError(f"sandtest {arguments} ended with status {status}")
    return used


def sent_mib(bench: Bench, folder: Path) -> float:
    """The agent's archive, and those that the pod holds."""
    count = "cat /sandtest/archives/* | wc -c"
    held = int(bench.sandtest("run", "--backend=kubernetes", "--", "sh", "-c", count, cwd=folder))
    agents = (bench.cache / "home").glob("cache/*/entries/pod/*/data/agent.tar.gz")
    return (held + max((agent.stat() for agent in agents), key=lambda agent: agent.st_mtime).st_size) / MIB


def measure(bench: Bench) -> list[Result]:
    """None of these has a target."""
    if not (image := os.environ.get("SANDTEST_BENCH_IMAGE")):
        return []
    empty, loaded = project(bench, "empty", image), project(bench, "loaded", image)
    database = project(bench, "database", image, DATABASE)
    (loaded / "noise").write_bytes(os.urandom(PAYLOAD_MIB * MIB))
    write_tests(database, TESTS, {"sql": "insert into t values (1)"})
    write_tests(empty, MANY, {"run": "sleep 20"})

    def row(work: str, contender: Callable[[str], float], unit: str = "ms", rounds: int = 5) -> Result:
        on_pod, on_namespaces = bench.interleave(rounds, lambda: contender(BACKENDS[0]), lambda: contender(BACKENDS[1]))
        return Result("pods", work, on_pod, "on namespaces", on_namespaces, "none", True, unit)

    def start(folder: Path) -> Callable[[str], float]:
        return lambda backend: timed(lambda: bench.sandtest("run", "--backend", backend, "--", "true", cwd=folder))()

    def processor(backend: str) -> float:
        used = usage(bench, database, "run", "--backend", backend, "--", "true")
        return (used.ru_utime + used.ru_stime) * 1000

    def one_test(backend: str) -> float:
        lines = bench.sandtest("test", "--backend", backend, "--jobs=1", "--json", cwd=database).splitlines()
        starts = [float(event["started_ms"]) for event in map(json.loads, lines) if event["type"] == "test_started"]
        return (starts[-1] - starts[0]) / (TESTS - 1)

    def added_memory() -> Result:
        one = usage(bench, empty, "test", "--backend=kubernetes", "--shard", f"1/{MANY}").ru_maxrss
        many = usage(bench, empty, "test", "--backend=kubernetes", f"--jobs={MANY}").ru_maxrss
        each = (many - one) / (MANY - 1) / 1024
        return Result(
            "pods", "The client's memory for one more", each, "for the first", one / 1024, "none", True, "MiB"
        )

    return [
        row("`run -- true` in an empty project, start to exit", start(empty)),
        row("The same with a migrated Postgres", start(database)),
        row(f"The same with {PAYLOAD_MIB} MiB of noise in the project, and no Postgres", start(loaded)),
        row("The client's processor time for a start with Postgres", processor),
        row("A reset and a test of one `insert`", one_test, rounds=2),
        Result(
            "pods",
            "Sent to a pod with Postgres",
            sent_mib(bench, database),
            "without",
            sent_mib(bench, empty),
            "none",
            True,
            "MiB",
        ),
        added_memory(),
    ]
