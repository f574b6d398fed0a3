"""A project whose only service is `_items_server.py`."""

import shutil
from pathlib import Path

from harness import QUICK_RESET, Bench

CONFIG = """
sandbox.packages = ["python=3.13"]
services.api = { run = ["python", "-IS", "server.py"], port = 8080 }
"""


def write_project(bench: Bench, more_config: str) -> None:
    """Makes the row's folder that project."""
    shutil.copy(Path(__file__).with_name("_items_server.py"), bench.work / "server.py")
    (bench.work / "sandtest.toml").write_text(CONFIG + more_config)


def passing(bench: Bench, tests: int, *arguments: str) -> None:
    """Runs `sandtest test`, which must pass so many tests."""
    if not (output := bench.sandtest("test", QUICK_RESET, *arguments)).endswith(f"\n{tests} passed, 0 failed\n"):
        raise RuntimeError(f"expected {tests} passes:\n{output}")
