"""Row `fresh`: a stack restored from a snapshot beside one that really starts, for the apps in `bench/apps`."""

from harness import Bench, Result
from rows._fresh import FEW, Project, app, notes

ROWS = ("fresh",)
APPS = {"python": "a Python app", "node": "a Node app", "jvm": "a JVM app"}
RESTORED_TESTS = 40
STARTED_TESTS = 6
SPEEDUP = 15


def compare(project: Project, title: str, restored_tests: int, started_tests: int) -> list[Result]:
    """One round, since real starts are slow. Each time is a mean over the tests of a run."""
    project.run(1)  # Fills the caches.
    one = project.run(1)
    restored, started = project.per_test(restored_tests), project.without_snapshots().per_test(started_tests)
    work, beside = f"One more test on a fresh stack: {title}", "`snapshot = false`"
    target, met = f"{SPEEDUP}x faster", SPEEDUP * restored.ms <= started.ms
    return [
        Result("fresh", work, restored.ms, beside, started.ms, target, met),
        Result("fresh", "Its CPU time", restored.cpu_ms, beside, started.cpu_ms),
        Result("fresh", "The run's peak memory", restored.mib, "a run of one test", one.mib, unit="MiB"),
    ]


def measure(bench: Bench) -> list[Result]:
    """With `--quick`, `examples/notes` stands in for the apps, whose downloads are large."""
    if bench.quick:
        return compare(notes(bench), "`examples/notes`", FEW + 1, FEW + 1)
    results = []
    for name, title in APPS.items():
        results += compare(app(bench, name), f"{title}, Postgres and Valkey", RESTORED_TESTS, STARTED_TESTS)
    return results
