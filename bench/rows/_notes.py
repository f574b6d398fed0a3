"""What the rows about `examples/notes` share."""

import shutil
from pathlib import Path

from harness import REPOSITORY, Bench

PYTHON = "python=3.13"


def copy(bench: Bench, name: str) -> Path:
    """A copy of the example, without what Python may have left in it."""
    folder = bench.work / name
    shutil.copytree(REPOSITORY / "examples/notes", folder, ignore=shutil.ignore_patterns(".venv", "__pycache__"))
    return folder


def set_up_by_hand(bench: Bench) -> Path:
    """A copy with the `.venv` that its set-up step would make."""
    folder, uv = copy(bench, "by-hand"), bench.program("uv", "uv")
    bench.run([uv, "venv", "--python", bench.program("python", PYTHON)], folder)
    bench.run([uv, "pip", "install", "--system-certs", "--compile-bytecode", "-r", "requirements.txt"], folder)
    return folder
