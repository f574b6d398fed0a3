"""Row `scale`: each kind of work at ten times its usual size, beside the usual size."""

import json
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import QUICK_RESET, Bench, Result
from rows import _items
from rows._database import table

ROWS = ("scale",)
HERE = Path(__file__).parent
#: Ten times the work, with room for processor caches that no longer hold it and for few rounds.
LINEAR = 13
BOUNDED = 1.2
POSTGRES = '[postgres]\nversion = 18\nmigrations = "db"\n'
ROW_TEST = {"sql": "insert into t1 (name) values ('new') returning id", "expect": {"rows": [{"id": 21}]}}
ITEM_TEST = (
    "  - name: item {n}\n    steps:\n      - request: GET /items/{n}\n        expect: {{ json: {{ id: {n} }} }}\n"
)


@dataclass(frozen=True)
class Usage:
    """What a command took. The memory is that of its largest process."""

    ms: float
    mib: float


def run(bench: Bench, folder: Path, *arguments: str, rounds: int = 1, ends: str = "") -> Usage:
    """The medians of a command, which must succeed with output that `ends` so."""
    samples = []
    for _ in range(bench.rounds(rounds)):
        printed = bench.run([sys.executable, "-IS", HERE / "_usage.py", bench.binary, *arguments], folder)
        output, _, figures = printed.rstrip().rpartition("\n")
        if not output.rstrip().endswith(ends):
            raise RuntimeError(f"expected {ends!r} at the end of:\n{output[-2000:]}")
        samples.append([float(figure) for figure in figures.split()])
    ms, kib = map(statistics.median, zip(*samples, strict=True))
    return Usage(ms, kib / 1024)


def write(folder: Path, name: str, text: str = "") -> None:
    """Writes a file, and the folders that lead to it."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def files(bench: Bench, folder: Path, count: int) -> Iterator[Usage]:
    """One file in 20 is ignored and one is hidden. The rest are the inputs of a set-up step."""
    write(folder, "sandtest.toml", 'sandbox.hide = ["**/*.key"]\n[[setup]]\nrun = "mkdir built"\n')
    write(folder, ".gitignore", "*.o\n")
    for number in range(count // 20):
        for name in ("main.o", "main.key", *(f"{file}.py" for file in range(18))):
            write(folder, f"src/{number // 100}/{number}/{name}")
    bench.run(["sh", "-c", "git init -q && git add . && sleep 2"], folder)  # A file that is newer is always hashed.
    yield run(bench, folder, "run", "--", "test", "-d", "built")
    yield run(bench, folder, "run", "--", "test", "-d", "built", rounds=3)


def migrations(bench: Bench, folder: Path, count: int) -> Iterator[Usage]:
    """One in ten makes a table, and the others each add a column."""
    write(folder, "sandtest.toml", POSTGRES)
    for n in range(count):
        write(folder, f"db/{n + 1}_step.sql", f"alter table t{n // 10} add c{n} int;" if n % 10 else table(n // 10))
    yield run(bench, folder, "run", "--no-cache", "--", "true")
    yield run(bench, folder, "run", "--", "true", rounds=3)


def tables(bench: Bench, folder: Path, count: int) -> Iterator[Usage]:
    """Each has rows, indexes and a sequence. The tests pass only on a database that has been reset.

    They come 30 to a file. In one session, Postgres itself is quadratic: each DDL statement looks through
    the plan of every foreign key that has been checked.
    """
    write(folder, "sandtest.toml", POSTGRES)
    for first in range(0, count, 30):
        write(folder, f"db/{first}_tables.sql", "".join(map(table, range(first, first + 30))))
    tests = [{"name": f"test {number}", "steps": [ROW_TEST]} for number in range(10)]
    write(folder, "tests/a.sandtest.yaml", json.dumps({"tests": tests}))
    yield run(bench, folder, "run", "--no-cache", "--", "true")
    yield run(bench, folder, "test", QUICK_RESET, "--jobs", "1", rounds=2, ends="10 passed, 0 failed")


def tests(bench: Bench, folder: Path, count: int) -> Iterator[Usage]:
    """Five to a file, and every file is named, as by a shell's `*`."""
    write(folder, "sandtest.toml", _items.CONFIG)
    shutil.copy(HERE / "_items_server.py", folder / "server.py")
    names = [f"tests/{first}.sandtest.yaml" for first in range(0, count, 5)]
    for index, name in enumerate(names):
        write(folder, name, "tests:\n" + "".join(ITEM_TEST.format(n=5 * index + n) for n in range(5)))
    reports = ("--junit", "report.xml", "--html", "report.html")
    yield run(bench, folder, "test", QUICK_RESET, "--jobs", "1", *reports, *names, ends=f"{count} passed, 0 failed")


def flood(kind: str) -> Callable[[Bench, Path, int], Iterator[Usage]]:
    """One test, whose request brings so many MiB."""

    def work(bench: Bench, folder: Path, mib: int) -> Iterator[Usage]:
        write(folder, "sandtest.toml", _items.CONFIG)
        shutil.copy(HERE / "_flood_server.py", folder / "server.py")
        step = {"request": f"GET /{kind}/{mib}", "timeout": "10m"}
        write(folder, "tests/a.sandtest.yaml", json.dumps({"tests": [{"name": kind, "steps": [step]}]}))
        yield run(bench, folder, "test", rounds=2, ends="1 passed, 0 failed")

    return work


#: The work, its tenfold size, what that counts, what each of its commands does, and how its memory may grow.
WORKS = (
    (files, 200_000, "project files", ("first start with a set-up step", "next start"), 10),
    (migrations, 1_000, "migrations", ("first start", "next start"), None),
    (tables, 3_000, "tables", ("first start", "next start, baseline and 10 tests"), None),
    (tests, 10_000, "tests", ("a run with JUnit and HTML reports",), 10),
    (flood("body"), 1_024, "MiB of response", ("one test",), BOUNDED),
    (flood("log"), 1_024, "MiB of log", ("one test",), BOUNDED),
)


def measure(bench: Bench) -> list[Result]:
    """With `--quick`, all sizes are a tenth."""
    # Downloads and `initdb` are no part of any size.
    bench.sandtest("run", "--bare", "--postgres", "18", "--package", "python=3.13", "--", "true")
    results = []
    for work, size, noun, commands, growth in WORKS:
        large = size // 10 if bench.quick else size
        small, folder, usages = large // 10, bench.work / "project", []
        for count in (large, small):
            usages.append(list(work(bench, folder, count)))
            shutil.rmtree(folder)
        for command, ours, peer in zip(commands, *usages, strict=True):
            title, met = f"{large:,} {noun}: {command}", ours.ms <= LINEAR * peer.ms
            results.append(Result("scale", title, ours.ms, f"{small:,}", peer.ms, f"at most {LINEAR}x", met))
        if growth:
            most, usual = (max(usage.mib for usage in each) for each in usages)
            target, met = f"at most {growth}x", most <= growth * usual
            results.append(Result("scale", "Its peak memory", most, f"{small:,}", usual, target, met, "MiB"))
    return results
