"""Row 4: a whole `sandtest test` on `examples/notes`."""

import sys
from pathlib import Path

from harness import QUICK_RESET, Bench, Result, timed
from rows._database import by_hand
from rows._notes import copy, set_up_by_hand

ROWS = ("4",)
ALLOWED_MS = 300


def measure(bench: Bench) -> list[Result]:
    """The peer has the same Python and packages, and a database that is migrated and running."""
    notes, ours = set_up_by_hand(bench), copy(bench, "notes")
    schema = bench.work / "schema.sql"
    schema.write_text("".join(path.read_text() for path in sorted((notes / "migrations").iterdir())))

    with by_hand(bench, schema) as cluster, cluster.running():

        def peer() -> float:
            empty = "truncate users, signups, notes restart identity"
            bench.run(cluster.psql("-d", "app", "-c", empty, "-f", notes / "seed.sql"))
            driver = Path(__file__).with_name("_notes_by_hand.py")
            return float(
                bench.run(["unshare", "--map-root-user", "--net", sys.executable, driver, cluster.data], notes)
            )

        whole, by_hand_ms = bench.interleave(50, timed(lambda: bench.sandtest("test", QUICK_RESET, cwd=ours)), peer)
    work = "Whole `sandtest test` on `examples/notes`"
    beside = "its app started by hand on a running database, and the same requests"
    return [Result("4", work, whole, beside, by_hand_ms, "at most 0.3 s more", whole <= by_hand_ms + ALLOWED_MS)]
