"""Row `resources`: how long each server takes to start, beside the same server started by hand."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness import Bench, Result

ROWS = ("resources",)
ALLOWED = 1.3
#: Runs a shell script with no network but a loopback, and ends all that it started when it is killed.
CONFINED = ("unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "sh", "-c")
LOOPBACK = "ip link set lo up; "


@dataclass(frozen=True)
class Server:
    """A resource, and how to start it by hand. The script has the data folder as `$0`."""

    table: str
    program: str
    script: str
    #: What its output holds once it takes queries.
    ready: str


SERVERS = (
    Server("valkey", "valkey-server", "valkey-server --save ''", "Ready to accept connections"),
    Server(
        "mysql",
        "mysqld",
        'mysqld --no-defaults --user=root --datadir="$0" --socket=socket --mysqlx=OFF --skip-log-bin',
        "ready for connections",
    ),
    Server("mongodb", "mongod", 'mongod --dbpath "$0" --replSet rs0 --nounixsocket', "Transition to primary complete"),
    Server("s3", "minio", 'MINIO_CI_CD=on MINIO_UPDATE=off MINIO_BROWSER=off minio server "$0"', "API:"),
    Server(
        "rabbitmq",
        "rabbitmq-server",
        'RABBITMQ_MNESIA_BASE="$0" RABBITMQ_LOG_BASE=. RABBITMQ_LOGS=- RABBITMQ_NODENAME=rabbit@localhost '
        "rabbitmq-server",
        "Server startup complete",
    ),
)


def until(text: str, argv: Sequence[str | Path], cwd: Path, env: dict[str, str], kill: bool) -> float:
    """Milliseconds until the command prints `text`. Its end does not count."""
    start, lines = time.perf_counter(), []
    with subprocess.Popen(argv, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        for line in run.stdout or ():
            lines.append(line)
            if text in line:
                elapsed = (time.perf_counter() - start) * 1000
                if kill:
                    run.kill()
                return elapsed
    raise RuntimeError(f"{argv} never printed {text!r}:\n{''.join(lines[-20:])}")


def ready_files(bench: Bench, server: Server, project: Path) -> Path:
    """A copy of the data that a stopped stack has kept."""
    files, name = project / "ready", f"bench-{server.table}"
    bench.sandtest("up", "--name", name, cwd=project)
    try:
        bench.sandtest("stop", "--name", name)
        files.mkdir()
        for kept in (bench.cache / "home").glob(f"state/**/{name}/{server.table}/folders/*"):
            shutil.copytree(kept, files, dirs_exist_ok=True)
    finally:
        bench.sandtest("down", "--name", name)
    return files.rename(bench.work / f"{server.table}-data")


def compare(bench: Bench, server: Server) -> Result:
    """Each side's time for starting nothing is taken off, since row 1 has that."""
    project, empty = bench.work / server.table, bench.work / f"{server.table}-empty"
    for folder, config in (project, f"[{server.table}]\n"), (empty, ""):
        folder.mkdir()
        (folder / "sandtest.toml").write_text(config)
    files = ready_files(bench, server, project)
    found = bench.sandtest("run", "--", "sh", "-c", 'echo "${PATH##*:}"', cwd=project).strip()
    by_hand = {**bench.env, "PATH": f"{found}:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(empty)}
    ours = (bench.binary, "run", "--", "echo", "started")
    whole, bare, confined, confinement = bench.interleave(
        7,
        lambda: until("started", ours, project, bench.env, kill=False),
        lambda: until("started", ours, empty, bench.env, kill=False),
        lambda: until(server.ready, (*CONFINED, LOOPBACK + server.script, files), empty, by_hand, kill=True),
        lambda: until("started", (*CONFINED, LOOPBACK + "echo started"), empty, by_hand, kill=False),
    )
    start, peer = whole - bare, confined - confinement
    work, beside = f"The start of `[{server.table}]`", f"`{server.program}` on ready files"
    return Result("resources", work, start, beside, peer, "at most 1.3x", start <= ALLOWED * peer)


def measure(bench: Bench) -> list[Result]:
    """A quick run has only the two servers that start soonest."""
    return [compare(bench, server) for server in SERVERS if not bench.quick or server.table in ("valkey", "s3")]
