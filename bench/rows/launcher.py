"""Row launcher: what the macOS launcher adds to a warm command.

It is measured only if SANDTEST_ENGINE names a running `docker` or `podman`, and leaves an image and a volume there.
"""

import os
import shutil

from harness import Bench, Result, timed

ROWS = ("launcher",)
ALLOWED_MS = 50


def measure(bench: Bench) -> list[Result]:
    """Runs `true` in an empty sandbox, through the launcher and without it."""
    if not os.environ.get("SANDTEST_ENGINE"):
        return []
    project = bench.work / "project"
    project.mkdir()
    launcher = shutil.copy2(bench.binary.with_name("sandtest-launcher"), bench.work / "sandtest")
    shutil.copy2(bench.binary, bench.work / "sandtest-linux")
    arguments = ["run", "--bare", "--", "true"]
    ours, peer = bench.interleave(
        100,
        timed(lambda: bench.run([launcher, *arguments], project)),
        timed(lambda: bench.run([bench.binary, *arguments], project)),
    )
    work, target = "`run --bare -- true` through the launcher", f"at most {ALLOWED_MS} ms more"
    return [Result("launcher", work, ours, "without it", peer, target, ours <= peer + ALLOWED_MS)]
