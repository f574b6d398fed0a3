"""Row `suite`: many tests with the defaults, so each on a fresh stack, beside one start of that stack."""

from harness import Bench, Result
from rows._fresh import app, median, notes

ROWS = ("suite",)
TESTS = 200
QUICK_TESTS = 4
STARTS = 12


def measure(bench: Bench) -> list[Result]:
    """One long run, between runs of one test. With `--quick`, `examples/notes` stands in for the app."""
    if bench.quick:
        project, title, tests = notes(bench), "`examples/notes`", QUICK_TESTS
    else:
        project, title, tests = app(bench, "python"), "the Python app of `fresh`", TESTS
    project.run(1)  # Fills the caches.
    before = [project.run(1) for _ in range(bench.rounds(2))]
    whole = project.run(tests)
    one = median([*before, project.run(1)])
    work, beside = f"{tests} tests on {title}, with snapshots", "a run of one test"
    return [
        Result("suite", work, whole.ms, beside, one.ms, f"at most {STARTS}x", whole.ms <= STARTS * one.ms),
        Result("suite", "Its CPU time", whole.cpu_ms, beside, one.cpu_ms),
        Result("suite", "Its peak memory", whole.mib, beside, one.mib, unit="MiB"),
    ]
