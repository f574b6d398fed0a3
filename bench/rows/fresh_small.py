"""Row `fresh-small`: what a fresh stack for every test costs on `examples/notes`."""

from harness import QUICK_RESET, Bench, Result
from rows._fresh import FEW, median, notes

ROWS = ("fresh-small",)
TESTS = 30
ALLOWED_MS = 80


def measure(bench: Bench) -> list[Result]:
    """Sets one more test beside one for which only the database is reset."""
    project, tests = notes(bench), FEW + 1 if bench.quick else TESTS
    project.run(1)  # Fills the caches.
    rounds = [(project.per_test(tests), project.per_test(tests, QUICK_RESET)) for _ in range(bench.rounds(3))]
    fresh, reset = (median(list(costs)) for costs in zip(*rounds, strict=True))
    work, beside = "One more test on `examples/notes`, with a fresh stack", "`--reset database`"
    target, met = f"at most {ALLOWED_MS} ms more", fresh.ms <= reset.ms + ALLOWED_MS
    return [
        Result("fresh-small", work, fresh.ms, beside, reset.ms, target, met),
        Result("fresh-small", "Its CPU time", fresh.cpu_ms, beside, reset.cpu_ms),
    ]
