"""What a fresh stack for every test, the default, costs on `examples/notes`."""

from harness import QUICK_RESET, Bench, Result, timed
from rows._notes import copy

ROWS = ("restart",)
TESTS = 10


def measure(bench: Bench) -> list[Result]:
    """Sets a whole run beside one that resets only the database, and so starts one stack in place of ten."""
    folder = copy(bench, "notes")
    fresh, quick = bench.interleave(
        5,
        timed(lambda: bench.sandtest("test", cwd=folder)),
        timed(lambda: bench.sandtest("test", QUICK_RESET, cwd=folder)),
    )
    work = "Whole `sandtest test` on `examples/notes`, with a fresh stack for each test"
    target = f"at most {TESTS // 2}x"
    return [Result("restart", work, fresh, "`--reset database`", quick, target, fresh <= TESTS // 2 * quick)]
