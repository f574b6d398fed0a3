"""Row 7: 1,000 requests with JSON checks, beside Hurl."""

import shutil
from pathlib import Path

from harness import REPOSITORY, Bench, Result, timed
from rows._items import passing, write_project

ROWS = ("7",)
REQUESTS = 1000
SUPPORT = REPOSITORY / "crates/cli/tests/e2e/support"

STEP = """
      - request: GET /items/{n}
        expect:
          status: 200
          json: {{ id: {n}, name: item {n}, tags: [new, small], owner: {{ active: true }} }}
"""

ENTRY = """
GET http://localhost:8080/items/{n}
HTTP 200
[Asserts]
jsonpath "$.id" == {n}
jsonpath "$.name" == "item {n}"
jsonpath "$.tags[0]" == "new"
jsonpath "$.tags[1]" == "small"
jsonpath "$.owner.active" == true
"""


def fetch_hurl(bench: Bench) -> Path:
    """A folder with Debian's build of Hurl, as the tests get it."""
    folder = bench.cache / "hurl"
    if not (folder / "hurl").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        script = "".join((SUPPORT / name).read_text() for name in ("apt.sh", "debian_testing.sh"))
        bench.run(["sh", "-c", script, "sh", "hurl", "hurl"], folder)
    return folder


def requests(bench: Bench, tests: int) -> Result:
    """Each side starts the same stack and makes the same checks. A test of ours is a file of Hurl's."""
    folder, steps = f"in-{tests}", REQUESTS // tests
    (bench.work / folder).mkdir()
    yaml = "tests:\n"
    for test in range(tests):
        numbers = range(test * steps, (test + 1) * steps)
        yaml += f"  - name: test {test}\n    steps:" + "".join(STEP.format(n=n) for n in numbers)
        (bench.work / folder / f"{test}.hurl").write_text("".join(ENTRY.format(n=n) for n in numbers))
    (bench.work / folder / "all.yaml").write_text(yaml)
    ours, peer = bench.interleave(
        15,
        timed(lambda: passing(bench, tests, f"{folder}/all.yaml", "--jobs", "1")),
        timed(lambda: bench.sandtest("run", "--", "/hurl/hurl", "--test", "--jobs", "1", folder)),
    )
    work = f"1,000 requests with JSON checks, in {'one test' if tests == 1 else f'{tests} tests'}"
    return Result("7", work, ours, "Hurl in the same stack", peer, "at most 1x", ours <= peer)


def measure(bench: Bench) -> list[Result]:
    """In one test, only the requests count. In many, so does what we do between tests."""
    write_project(bench, f'sandbox.mounts = ["{fetch_hurl(bench)}:/hurl:ro"]')
    return [requests(bench, 1), requests(bench, 100)]
