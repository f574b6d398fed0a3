"""Rows `edit` and `rerun`: `test --warm` beside a cold `sandtest test` of the same project."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

from harness import Bench, Result, timed
from rows._fresh import app, notes

ROWS = ("edit", "rerun")
TESTS = 6
ROUNDS = 5
EDIT_TARGET, RERUN_TARGET = 5, 15
#: Stands for the time in which a person reads the verdict, and sandtest gets the next stack ready.
PAUSE_SECONDS = 3


def measure(bench: Bench) -> list[Result]:
    """With `--quick`, `examples/notes` stands in for the app."""
    project, source = (notes(bench), "app/main.py") if bench.quick else (app(bench, "python"), "sales.py")
    title = "`examples/notes`" if bench.quick else "the Python app of `fresh`"
    with project.without_snapshots().copy(TESTS) as folder:
        config = folder / "sandtest.toml"
        config.write_text(config.read_text().replace("[services.api]\n", "[services.api]\npreload = true\n"))
        try:
            edit = compare(bench, folder, folder / source)
            rerun = compare(bench, folder, None, "test 0")
        finally:
            bench.sandtest("down", cwd=folder)
    cold = "a cold `sandtest test`"
    return [
        Result(row, work, warm_ms, cold, cold_ms, f"{target}x faster", warm_ms * target <= cold_ms)
        for row, work, (warm_ms, cold_ms), target in [
            ("edit", f"From an edit to the verdict of {TESTS} tests on {title}", edit, EDIT_TARGET),
            ("rerun", "One of them, with nothing changed", rerun, RERUN_TARGET),
        ]
    ]


def compare(bench: Bench, folder: Path, source: Path | None, *filters: str) -> list[float]:
    """The times of a warm run and a cold one. Each begins by editing `source`, if there is one."""
    edits = itertools.count()

    def contender(*options: str) -> Callable[[], float]:
        def run() -> None:
            if source:
                source.write_text(f"{source.read_text()}EDIT = {next(edits)}\n")
            done = bench.complete([bench.binary, "test", *options, *filters], folder)
            if "without `preload`" in done.stderr:
                raise RuntimeError(f"sandtest preloaded nothing:\n{done.stderr}")

        def after_pause() -> float:
            time.sleep(0 if bench.quick else PAUSE_SECONDS)
            return timed(run)()

        return after_pause

    return bench.interleave(ROUNDS, contender("--warm"), contender())
