"""Row "trace": what tracing adds to a run that passes."""

import json
import shutil
from pathlib import Path

from harness import QUICK_RESET, REPOSITORY, Bench, Result, timed
from rows._notes import copy

ROWS = ("trace",)
ALLOWED = 1.1
TESTS = 50
NOTES = 10


def busy_tests() -> str:
    """Tests that do nothing but make the app read and write: each has 21 requests and 52 queries."""
    create = [{"request": "POST /notes", "json": {"title": f"note {number}"}} for number in range(NOTES)]
    delete = [{"request": f"DELETE /notes/{number + 1}"} for number in range(NOTES)]
    steps = [*create, {"request": "GET /notes", "expect": {"json": {"$len": NOTES + 1}}}, *delete]
    tests = [{"name": f"test {number}", "steps": steps} for number in range(TESTS)]
    return json.dumps({"defaults": {"headers": {"Authorization": "Bearer ada-key"}}, "tests": tests})


def project(bench: Bench, trace: bool) -> Path:
    """`examples/notes`, with `busy.yaml` beside its own tests."""
    folder = copy(bench, f"notes-trace-{trace}")
    config = folder / "sandtest.toml"
    config.write_text(config.read_text().replace("[postgres]\n", f"[postgres]\ntrace = {json.dumps(trace)}\n"))
    (folder / "busy.yaml").write_text(busy_tests())
    return folder


def with_valkey(bench: Bench, trace: bool) -> Path:
    """`bench/apps/python`, with one test of 1,000 requests that each send Valkey a command. Postgres is not traced."""
    folder = shutil.copytree(REPOSITORY / "bench/apps/python", bench.work / f"sales-trace-{trace}")
    config = (folder / "sandtest.toml").read_text().replace("[postgres]\n", "[postgres]\ntrace = false\n")
    (folder / "sandtest.toml").write_text(config.replace("[valkey]\n", f"[valkey]\ntrace = {json.dumps(trace)}\n"))
    steps = [{"request": "POST /sales/250"}] * 1000
    (folder / "busy.yaml").write_text(json.dumps({"tests": [{"name": "sales", "steps": steps}]}))
    return folder


def measure(bench: Bench) -> list[Result]:
    """The example's own run is mostly its start, so a run that is mostly SQL is measured too."""
    notes = project(bench, trace=True), project(bench, trace=False)

    def compare(work: str, rounds: int, tests: str, folders: tuple[Path, Path]) -> Result:
        on, off = folders
        traced, untraced = bench.interleave(
            rounds,
            timed(lambda: bench.sandtest("test", QUICK_RESET, "--jobs=1", tests, cwd=on)),
            timed(lambda: bench.sandtest("test", QUICK_RESET, "--jobs=1", tests, cwd=off)),
        )
        return Result("trace", work, traced, "`trace = false`", untraced, "at most 1.1x", traced <= ALLOWED * untraced)

    results = [
        compare("Whole `sandtest test` on `examples/notes`", 15, "tests", notes),
        compare("The same app: 1,050 requests, 2,600 queries, 1,000 changed rows", 25, "busy.yaml", notes),
    ]
    # Its two set-ups take longer than a quick run should.
    if not bench.quick:
        sales = with_valkey(bench, trace=True), with_valkey(bench, trace=False)
        results.append(compare("The Python app of `fresh`: 1,000 requests and Valkey commands", 7, "busy.yaml", sales))
    return results
