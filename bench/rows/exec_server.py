"""Row 10: every measurement of `exec_server_bench.py`, beside Codex's own server."""

import re
import sys
from pathlib import Path

from harness import REPOSITORY, Bench, Result

ROWS = ("10",)
CODEX_VERSION = "0.177.3"
REQUIREMENTS = REPOSITORY / "tests/acceptance/exec_server/requirements.txt"
#: The most that ours may take of Codex's time, where that is not all of it.
LIMITS = {"process round trip (true)": 0.25}
TABLE_ROW = re.compile(r"^(.{28}) *([\d.]+) +([\d.]+) ", re.MULTILINE)

#: Runs in a network namespace of its own. Both servers write to the same file system.
CONTEST = """
set -eu
sandtest=$1 codex=$2 python=$3 script=$4 runs=$5
"$python" -c 'import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'
mkdir home project
mkfifo theirs ours
HOME=$PWD/home CODEX_HOME=$PWD/home "$codex" exec-server >theirs &
servers=$!
"$sandtest" -C project exec-server --bare --no-auth >ours &
trap "kill $servers $!; wait" EXIT
exec 3<theirs 4<ours
read -r theirs <&3
read -r ours <&4
"$python" "$script" "$theirs" "$ours" --workdir "$PWD/project" --runs "$runs"
"""


def fetch(bench: Bench) -> tuple[Path, Path]:
    """Codex, and a Python that has what the script needs."""
    npm, venv = bench.cache / f"codex-{CODEX_VERSION}", bench.cache / "exec-server-python"
    codex, python = npm / "node_modules/.bin/codex", venv / "bin/python"
    if not codex.exists():
        bench.run(["npm", "install", "--ignore-scripts", "--prefix", npm, f"@openai/codex@{CODEX_VERSION}"])
    if not python.exists():
        bench.run([sys.executable, "-m", "venv", venv])
    bench.run([python, "-m", "pip", "install", "--quiet", "--requirement", REQUIREMENTS])
    return codex, python


def measure(bench: Bench) -> list[Result]:
    """Runs the script, which takes turns between the servers, and reads its table."""
    offline = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", CONTEST, "sh"]
    script = REPOSITORY / "bench/exec_server_bench.py"
    table = bench.run([*offline, bench.binary, *fetch(bench), script, str(bench.rounds(100))])
    results = []
    for label, *figures in TABLE_ROW.findall(table):
        work, (peer, ours) = label.strip(), map(float, figures)
        limit = LIMITS.get(work, 1)
        results.append(Result("10", work, ours, "`codex exec-server`", peer, f"at most {limit}x", ours <= limit * peer))
    if len(results) != len(table.splitlines()) - 1 or not LIMITS.keys() <= {result.work for result in results}:
        raise RuntimeError(f"cannot read the script's table:\n{table}")
    return results
