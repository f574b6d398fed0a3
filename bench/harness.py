"""What every row of the benchmark shares: a place to work, fair timing, and the shape of a result."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
# Most rows are about something other than the start of a fresh stack, which would hide it.
QUICK_RESET = "--reset=database"
COMMAND_TIMEOUT = 900


@dataclass(frozen=True)
class Result:
    """One line of the report. Both figures are medians, in `unit`."""

    row: str
    work: str
    ours: float
    peer_name: str
    peer: float
    #: Empty for a figure that only informs.
    target: str = ""
    met: bool = True
    unit: str = "ms"


@dataclass(frozen=True)
class Bench:
    """Where a row works."""

    binary: Path
    #: Empty, and removed afterwards.
    work: Path
    #: Kept between runs, for downloads.
    cache: Path
    #: Whether to take only enough rounds to show that the row runs.
    quick: bool

    @property
    def env(self) -> dict[str, str]:
        """The environment in which to run sandtest."""
        return {**os.environ, "SANDTEST_HOME": str(self.cache / "home")}

    def rounds(self, full: int) -> int:
        """How many rounds to take, of a row that wants `full`."""
        return 1 if self.quick else full

    def complete(self, argv: Sequence[str | Path], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
        """Runs a command that must succeed, and returns what it wrote to both streams."""
        done = subprocess.run(
            argv,
            cwd=cwd or self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT,
            check=False,
        )
        if done.returncode != 0:
            raise RuntimeError(f"{argv} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done

    def run(self, argv: Sequence[str | Path], cwd: Path | None = None) -> str:
        """Runs a command that must succeed, and returns its output."""
        return self.complete(argv, cwd).stdout

    def sandtest(self, *arguments: str | Path, cwd: Path | None = None) -> str:
        """Runs sandtest, which must succeed, and returns its output."""
        return self.run([self.binary, *arguments], cwd)

    def program(self, name: str, package: str) -> Path:
        """The path of a program from a conda-forge package, fetched through sandtest itself."""
        found = self.sandtest("run", "--bare", "--package", package, "--", "sh", "-c", 'command -v "$0"', name)
        return Path(found.strip())

    def interleave(self, rounds: int, *contenders: Callable[[], float]) -> list[float]:
        """The median of what each contender measures.

        They take turns, after one round to warm up, so that a busy moment slows them all alike.
        """
        samples = [[measure() for measure in contenders] for _ in range(1 + self.rounds(rounds))]
        return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def timed(work: Callable[[], object]) -> Callable[[], float]:
    """Makes a contender that measures all of `work`, in milliseconds."""

    def measure() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * 1000

    return measure
