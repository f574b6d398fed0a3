"""What more stacks save when tests mostly wait."""

from collections.abc import Callable

from harness import Bench, Result, timed
from rows._items import passing, write_project

ROWS = ("jobs",)
TESTS = 200
WAIT_MS = 100


def measure(bench: Bench) -> list[Result]:
    """Whole runs, with each stack's start, its Postgres and its resets."""
    write_project(bench, "[postgres]")
    size = TESTS // 10 if bench.quick else TESTS
    tests = (f"  - {{ name: test {n}, steps: [request: GET /wait/{WAIT_MS}] }}\n" for n in range(size))
    (bench.work / "waiting.yaml").write_text("tests:\n" + "".join(tests))

    def with_jobs(count: int) -> Callable[[], float]:
        return timed(lambda: passing(bench, size, "waiting.yaml", "--jobs", str(count)))

    four, one = bench.interleave(3, with_jobs(4), with_jobs(1))
    work = f"{size} tests that each wait {WAIT_MS} ms, with `--jobs 4`"
    return [Result("jobs", work, four, "`--jobs 1`", one, "3x faster", 3 * four <= one)]
