"""Row 1: an empty sandbox from start to exit."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from harness import Bench, Result, timed

ROWS = ("1",)
#: The kernel dismantles a sandbox in the background, which would be charged to whichever came next.
SETTLE_SECONDS = 0.1


def measure(bench: Bench) -> list[Result]:
    """Runs `true` in both sandboxes."""
    env = bench.env

    def contender(*argv: str | Path) -> Callable[[], float]:
        # No timeout: with one, Python polls for the exit and so rounds it up.
        once = timed(lambda: subprocess.run(argv, cwd=bench.work, env=env, stdin=subprocess.DEVNULL, check=True))

        def settled() -> float:
            time.sleep(SETTLE_SECONDS)
            return once()

        return settled

    bwrap = bench.program("bwrap", "bubblewrap")
    ours, peer = bench.interleave(
        100,
        contender(bench.binary, "run", "--bare", "--", "true"),
        contender(bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"),
    )
    work = "`run --bare -- true`, start to exit"
    return [Result("1", work, ours, "`bwrap --unshare-all`", peer, "at most 2x", ours <= 2 * peer)]
