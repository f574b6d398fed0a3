"""Row `case`: one more pytest case with the plug-in, beside one more test in a test file that does the same."""

import json
import shutil
import statistics
import time

from harness import REPOSITORY, Bench, Result
from rows._fresh import FALLBACK, FEW, NOTE, notes

ROWS = ("case",)
#: A start varies by tens of milliseconds, so quick cases must be many for that to even out.
CASES = {"database": 300, "restart": 60}
ALLOWED_MS = 5
RESETS = {"database": "the database reset", "restart": "a restored stack"}
SUITE = """
[[setup]]
run = "uv pip install pytest==9.2.0"

[suites.pytest]
run = ".venv/bin/python -m pytest -p sandtest.plugin cases.py"
"""
CASE = f"""
import http.client, json, pytest

@pytest.mark.parametrize("number", range(COUNT))
def test_note(number):
    connection = http.client.HTTPConnection("127.0.0.1", 8080)
    headers = {{"Content-Type": "application/json", **{json.dumps(NOTE["headers"])}}}
    connection.request("POST", "/notes", json.dumps({json.dumps(NOTE["json"])}).encode(), headers)
    response = connection.getresponse()
    assert (response.status, json.load(response)["id"]) == (201, 2)
"""


def run(bench: Bench, count: int, chosen: str, reset: str) -> float:
    """How many milliseconds so many tests take, of the suite or of the test files."""
    with notes(bench).copy(count) as folder:
        shutil.copytree(REPOSITORY / "plugins/python/sandtest", folder / "sandtest")
        (folder / "cases.py").write_text(CASE.replace("COUNT", str(count)))
        with (folder / "sandtest.toml").open("a") as config:
            config.write(SUITE)
        start = time.perf_counter()
        done = bench.complete([bench.binary, "test", "--jobs", "1", "--reset", reset, chosen], folder)
        elapsed = (time.perf_counter() - start) * 1000
    if FALLBACK in done.stderr or not done.stdout.rstrip().endswith(f"{count} passed, 0 failed"):
        raise RuntimeError(f"expected {count} tests to pass as planned:\n{done.stdout[-2000:]}{done.stderr}")
    return elapsed


def per_test(bench: Bench, chosen: str, reset: str) -> float:
    """The first starts, the runner's own start and the end cancel out."""
    few = FEW + 1
    many = few + 1 if bench.quick else CASES[reset]
    return (run(bench, many, chosen, reset) - run(bench, few, chosen, reset)) / (many - few)


def measure(bench: Bench) -> list[Result]:
    """With `--quick`, only the database reset is measured, since real starts are slow."""
    run(bench, 1, "pytest", "database")  # Fills the caches.
    results = []
    for reset, title in list(RESETS.items())[: 1 if bench.quick else None]:
        rounds = [[per_test(bench, chosen, reset) for chosen in ("pytest", "tests")] for _ in range(bench.rounds(5))]
        case, test = map(statistics.median, zip(*rounds, strict=True))
        work, target = f"One more pytest case on `examples/notes`, with {title}", f"at most {ALLOWED_MS} ms more"
        results.append(Result("case", work, case, "one in a test file", test, target, case <= test + ALLOWED_MS))
    return results
