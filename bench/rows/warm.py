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
#: With these, the libraries of the app of `fresh` take about the 3 s to import that the targets are set for.
MORE_LIBRARIES = "anthropic boto3 google.genai matplotlib.pyplot openai sqlalchemy.orm statsmodels.api sympy"
MORE_SETUP = """
[[setup]]
run = "uv pip install --compile-bytecode -r more-requirements.txt"
"""


def measure(bench: Bench) -> list[Result]:
    """With `--quick`, `examples/notes` stands in for the app."""
    if bench.quick:
        with notes(bench).without_snapshots().copy(TESTS) as folder:
            return rows(bench, folder, folder / "app/main.py", "`examples/notes`", has_targets=True)
    with app(bench, "python").without_snapshots().copy(TESTS) as folder:
        source = folder / "sales.py"
        small = rows(bench, folder, source, "the Python app of `fresh`", has_targets=False)
        source.write_text("".join(f"import {name}\n" for name in MORE_LIBRARIES.split()) + source.read_text())
        with (folder / "sandtest.toml").open("a") as config:
            config.write(MORE_SETUP)
        return small + rows(bench, folder, source, "that app with eight more libraries", has_targets=True)


def rows(bench: Bench, folder: Path, source: Path, title: str, has_targets: bool) -> list[Result]:
    """Both rows for the project in `folder`."""
    config = folder / "sandtest.toml"
    if "preload" not in (text := config.read_text()):
        config.write_text(text.replace("[services.api]\n", "[services.api]\npreload = true\n"))
    try:
        edit = compare(bench, folder, source)
        rerun = compare(bench, folder, None, "test 0")
    finally:
        bench.sandtest("down", cwd=folder)
    results = []
    for row, work, (warm_ms, cold_ms), times in [
        ("edit", f"From an edit to the verdict of {TESTS} tests on {title}", edit, EDIT_TARGET),
        ("rerun", "One of them, with nothing changed", rerun, RERUN_TARGET),
    ]:
        target, met = (f"{times}x faster", warm_ms * times <= cold_ms) if has_targets else ("", True)
        results.append(Result(row, work, warm_ms, "a cold `sandtest test`", cold_ms, target, met))
    return results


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
