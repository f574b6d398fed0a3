"""Running `sandtest serve`, for tests that were started on the host."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

from sandtest.connection import StackError


class Server:
    """It ends once its standard input closes, which happens however this process ends."""

    def __init__(self, project: Path) -> None:
        # An IDE runs the interpreter of a virtual environment without putting that on the path.
        beside_python = shutil.which("sandtest", path=sysconfig.get_path("scripts"))
        binary = os.environ.get("SANDTEST_BINARY") or beside_python or "sandtest"
        try:
            self._process = subprocess.Popen(
                [binary, "serve"], cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        except OSError as error:
            raise StackError(
                f"cannot run `{binary}`: {error.strerror}; install sandtest, or set SANDTEST_BINARY to its path"
            ) from None
        assert self._process.stdout
        line = self._process.stdout.readline()
        ready = json.loads(line) if line.startswith(b"{") else {}
        if "url" not in ready:
            self.close()
            raise StackError(ready.get("error", f"`{binary}` is too old for this plug-in; upgrade sandtest"))
        self.url: str = ready["url"]
        self.token: str = ready["token"]

    def close(self) -> None:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        self._process.stdout.close()
        # A forked child may hold a copy of the pipe.
        self._process.terminate()
        self._process.wait()
