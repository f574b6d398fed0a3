"""Measures sandtest beside its peers, and prints a Markdown table. Exits with 1 if a target is missed.

Each module in `rows/` has `ROWS`, the names of the rows that it measures, and
`measure(bench) -> list[Result]`.
"""

import argparse
import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import REPOSITORY, Bench, Result


def build() -> Path:
    """Builds the release binary and returns its path."""
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True, check=True).stdout
    built = (Path(path) for line in messages.splitlines() if (path := json.loads(line).get("executable")))
    return next(path for path in built if path.name == "sandtest")


def position(row: str) -> tuple[int, str]:
    """Numbered rows come first, in order."""
    number = re.match(r"\d+", row)
    return (int(number[0]) if number else sys.maxsize, row)


def format_row(result: Result) -> str:
    """One line of the table."""
    ours, peer = (f"{figure:,.{2 if figure < 100 else 0}f} {result.unit}" for figure in (result.ours, result.peer))
    verdict = ("met" if result.met else "MISSED") if result.target else ""
    return f"| {result.row} | {result.work} | {ours} | {result.peer_name} | {peer} | {result.target} | {verdict} |"


def main() -> int:
    """Runs the rows that the command line names, or all."""
    found = pkgutil.iter_modules([str(Path(__file__).parent / "rows")])
    modules = [importlib.import_module(f"rows.{module.name}") for module in found]
    modules = sorted(
        (module for module in modules if hasattr(module, "ROWS")), key=lambda module: position(module.ROWS[0])
    )
    known = [row for module in modules for row in module.ROWS]

    parser = argparse.ArgumentParser(description="Measure sandtest beside its peers.")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--binary", type=Path, help="measure this sandtest in place of a fresh release build")
    parser.add_argument("--quick", action="store_true", help="only show that a row runs; a miss is no failure")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.rows) - set(known)):
        parser.error(f"there is no row {', '.join(unknown)}; choose from {', '.join(known)}")

    binary = (arguments.binary or build()).resolve()
    cache = Path("/var/tmp") / f"sandtest-bench-{os.getuid()}"
    cache.mkdir(mode=0o700, exist_ok=True)
    if cache.lstat().st_uid != os.getuid():
        parser.error(f"{cache} is another user's, and programs would be run from it")
    print("| Row | Work | sandtest | Beside | Its time | Target | Result |\n|---|---|---|---|---|---|---|")
    all_met = True
    for module in modules:
        if arguments.rows and not set(arguments.rows) & set(module.ROWS):
            continue
        with tempfile.TemporaryDirectory(prefix="sandtest-bench-") as work:
            for result in module.measure(Bench(binary, Path(work).resolve(), cache, arguments.quick)):
                print(format_row(result), flush=True)
                all_met &= result.met
    return 0 if all_met or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
