# /// script
# requires-python = ">=3.11"
# dependencies = ["websockets>=15"]
# ///
"""Black-box conformance suite for a Codex exec-server (see docs/reference/exec-server.md).

    uv run exec_server_conformance.py ws://127.0.0.1:4500 --workdir /workspace

Every case gets its own connection and its own directory under --workdir. All
connections to the URL must reach the same environment, which needs a POSIX
shell, coreutils and python3. Nothing is assumed to be shared with this machine:
HTTP cases start their web server through the protocol, on the environment's
loopback. The default cases hold for `codex exec-server` 0.177.3; error codes
are compared, error messages are not.
"""

import argparse
import asyncio
import base64
import itertools
import json
import random
import sys
import time
import traceback
import uuid
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NOT_FOUND = -32004
ALREADY_ATTACHED = -32010

BODY_DELTA = "http/request/bodyDelta"
MIB = 1024 * 1024
ALL_BYTES = bytes(range(256))
PROMPTLY = 5  # seconds within which clean-up must be visible

WEB_SERVER = r"""
import gzip, json, os, sys, threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

released = threading.Event()

def announce(line):
    os.write(1, f"{line}\n".encode())

class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def route(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        name, *arguments = self.path.split("?")[0].strip("/").split("/")
        getattr(self, "serve_" + name)(*map(int, arguments))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = route

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, body=b"", headers=()):
        self.begin(status, [*headers, ("content-length", len(body))])
        if self.command != "HEAD":
            self.wfile.write(body)

    def begin_events(self):
        self.begin(202, [("content-type", "text/event-stream"),
                         ("transfer-encoding", "chunked")])
        self.chunk(b"event: ok\n\n")

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def await_hangup(self):
        announce("waiting")
        try:
            self.rfile.read(1)
        finally:
            announce("hangup")
            self.close_connection = True

    def serve_echo(self, status=200):
        seen = {"method": self.command, "path": self.path, "body": self.body.hex(),
                "headers": [[k.lower(), v] for k, v in self.headers.items()]}
        self.reply(status, json.dumps(seen).encode(),
                   [("content-type", "text/plain"),
                    ("set-cookie", "a=1"), ("set-cookie", "b=2")])

    def serve_bytes(self, repeats):
        self.reply(200, bytes(range(256)) * repeats)

    def serve_gzip(self):
        self.reply(200, gzip.compress(b"plain"), [("content-encoding", "gzip")])

    def serve_redirect(self, status):
        self.reply(status, headers=[("location", "/echo")])

    def serve_elsewhere(self, port):
        self.reply(302, headers=[("location", f"http://127.0.0.1:{port}/echo")])

    def serve_hops(self, left):
        self.reply(302 if left else 200, headers=[("location", f"/hops/{left - 1}")])

    def serve_gated(self):
        self.begin_events()
        released.wait()
        self.chunk(b"event: end\n\n")
        self.chunk(b"")

    def serve_release(self):
        released.set()
        self.reply(200)

    def serve_endless(self):
        self.begin_events()
        self.await_hangup()

    def serve_silent(self):
        self.await_hangup()

    def serve_truncated(self):
        self.begin(200, [("content-length", 100)])
        self.wfile.write(b"abc")
        self.close_connection = True

    def log_message(self, *_):
        pass

server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
announce(server.server_port)
sys.stdin.read()
"""

# --- Expectations -----------------------------------------------------------


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code = error["code"]


class NotAdvertised(Exception):
    """The case needs a capability that the server does not claim."""


def expect(condition, message):
    if not condition:
        raise AssertionError(message)


def expect_equal(actual, expected):
    expect(actual == expected, f"expected {expected!r:.200}, got {actual!r:.200}")


def expect_fields(actual, **expected):
    expect_equal({name: actual.get(name) for name in expected}, expected)


def expect_gapless(events):
    expect_equal([event["seq"] for event in events], list(range(1, len(events) + 1)))


async def expect_error(code, request):
    """Expect the request to fail with the code, or with any code if it is None."""
    try:
        result = await request
    except RpcError as error:
        expect(code in (None, error.code), f"expected error {code}, got {error}")
    else:
        raise AssertionError(f"expected error {code or 'reply'}, got {result!r:.200}")


async def eventually(check, message, seconds=PROMPTLY):
    deadline = time.monotonic() + seconds
    while not await check():
        expect(time.monotonic() < deadline, message)
        await asyncio.sleep(seconds / 100)


def encode(data):
    return base64.b64encode(data).decode()


def decode(text):
    return base64.b64decode(text, validate=True)


def joined(items, field="chunk"):
    return b"".join(decode(item[field]) for item in items if field in item)


# --- Protocol client --------------------------------------------------------


class Client:
    """One connection. Keeps every received message, in order of arrival."""

    def __init__(self, socket):
        self.socket = socket
        self.received = []
        self.session_id = None
        self.ids = itertools.count(1)
        self.changed = asyncio.Event()
        self.reader = asyncio.create_task(self.read_messages())

    async def read_messages(self):
        try:
            with suppress(ConnectionClosed):
                async for frame in self.socket:
                    self.received.append(json.loads(frame))
                    self.changed.set()
        finally:
            self.changed.set()

    async def wait_for(self, matches):
        position = 0
        while True:
            for message in self.received[position:]:
                if matches(message):
                    return message
            position = len(self.received)
            await self.wait_for_news()

    async def wait_for_news(self):
        expect(not self.reader.done(), "the connection ended")
        self.changed.clear()
        await self.changed.wait()

    async def send(self, **message):
        await self.socket.send(json.dumps(message))

    async def reply_to(self, request_id):
        return await self.wait_for(lambda message: message.get("id") == request_id and "method" not in message)

    async def call(self, method, /, **params):
        request_id = next(self.ids)
        await self.send(id=request_id, method=method, params=params)
        reply = await self.reply_to(request_id)
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    async def handshake(self, **params):
        result = await self.call("initialize", clientName="conformance", **params)
        self.session_id = result["sessionId"]
        await self.send(method="initialized")

    async def expect_usable(self):
        expect_fields(await self.call("environment/status"), status="ready")

    def drop(self):
        """Cut the TCP connection without a WebSocket close frame."""
        self.socket.transport.abort()


@dataclass
class Process:
    client: Client
    id: str

    def call(self, action, **params):
        return self.client.call(f"process/{action}", processId=self.id, **params)

    def owns(self, message):
        return message.get("params", {}).get("processId") == self.id

    def events(self):
        messages = filter(self.owns, self.client.received)
        return [{"method": m["method"], **m["params"]} for m in messages]

    def output(self, stream=None):
        return joined(e for e in self.events() if stream in (None, e.get("stream")))

    async def event(self, method):
        message = await self.client.wait_for(lambda m: m.get("method") == method and self.owns(m))
        return message["params"]

    async def printed(self, text):
        while text not in self.output():
            await self.client.wait_for_news()
        return self.output()

    async def exit_code(self):
        await self.event("process/closed")
        return (await self.event("process/exited"))["exitCode"]

    async def write(self, data, write_id=None):
        write_id = write_id or uuid.uuid4().hex
        result = await self.call("write", chunk=encode(data), writeId=write_id)
        return result["status"]


@dataclass
class WebServer:
    """The test web server, and requests to it on the connection under test."""

    client: Client
    process: Process
    port: int

    def request(self, path, **params):
        url = f"http://127.0.0.1:{self.port}{path}"
        defaults = {"method": "GET", "url": url, "requestId": "r"}
        return self.client.call("http/request", **defaults | params)

    def stream(self, path, **params):
        return self.request(path, streamResponse=True, **params)

    async def echo(self, path="/echo", **params):
        return json.loads(decode((await self.request(path, **params))["bodyBase64"]))

    async def deltas(self, request_id="r", until_done=True):
        def is_ours(message):
            is_delta = message.get("method") == BODY_DELTA
            return is_delta and message["params"]["requestId"] == request_id

        await self.client.wait_for(lambda m: is_ours(m) and (m["params"]["done"] or not until_done))
        return [m["params"] for m in self.client.received if is_ours(m)]

    async def expect_hangup(self):
        async def hung_up():
            return b"hangup" in self.process.output()

        await eventually(hung_up, "the upstream connection is still open")


class Scene:
    """What one case works with: a ready connection and an empty directory."""

    def __init__(self, options, plain_paths):
        self.options = options
        self.plain_paths = plain_paths
        self.directory = options.workdir / f"conformance-{uuid.uuid4().hex[:12]}"
        self.clients = []
        self.processes = []
        self.client = None

    async def set_up(self):
        self.client = await self.connect()
        await self.fs("createDirectory", "", recursive=True)

    async def tear_down(self):
        for process in self.processes:
            with suppress(RpcError, AssertionError, ConnectionClosed, TimeoutError):
                await asyncio.wait_for(process.call("terminate"), 1)
        self.client = await self.connect()
        await self.fs("remove", "", recursive=True, force=True)

    async def dial(self, **extra):
        self.clients.append(Client(await dial(self.options, **extra)))
        return self.clients[-1]

    async def connect(self):
        client = await self.dial()
        await client.handshake()
        return client

    async def resume(self, session_id):
        client = await self.dial()

        async def attached():
            try:
                await client.handshake(resumeSessionId=session_id)
            except RpcError as error:
                expect_equal(error.code, ALREADY_ATTACHED)
                return False
            return True

        await eventually(attached, "the dropped connection still holds the session")
        return client

    async def require(self, capability):
        info = await self.client.call("environment/info")
        if not info.get("capabilities", {}).get(capability):
            raise NotAdvertised(capability)

    def path(self, name=""):
        path = self.directory / name
        return str(path) if self.plain_paths else path.as_uri()

    def fs(self, action, name, **params):
        return self.client.call(f"fs/{action}", path=self.path(name), **params)

    def copy(self, source, destination, recursive=False):
        return self.client.call(
            "fs/copy",
            sourcePath=self.path(source),
            destinationPath=self.path(destination),
            recursive=recursive,
        )

    def write(self, name, data, **params):
        return self.fs("writeFile", name, dataBase64=encode(data), **params)

    async def read(self, name, **params):
        return decode((await self.fs("readFile", name, **params))["dataBase64"])

    def expect_missing(self, name):
        return expect_error(NOT_FOUND, self.fs("getMetadata", name))

    async def start(self, *argv, client=None, **overrides):
        params = {
            "processId": uuid.uuid4().hex,
            "argv": argv,
            "cwd": self.path(),
            "env": {"PATH": self.options.path},
            "tty": False,
        } | overrides
        process = Process(client or self.client, params["processId"])
        result = await process.client.call("process/start", **params)
        self.processes.append(process)
        expect_fields(result, processId=process.id)
        return process

    def shell(self, script, **overrides):
        return self.start("sh", "-c", script, **overrides)

    async def run(self, script, **overrides):
        process = await self.shell(script, **overrides)
        expect_equal(await process.exit_code(), 0)
        return process.output()

    async def is_running(self, pid):
        status = await self.run(f"cat /proc/{pid}/status 2>/dev/null; true")
        return bool(status) and b"(zombie)" not in status

    async def expect_ends(self, pid, seconds=PROMPTLY):
        async def ended():
            return not await self.is_running(pid)

        await eventually(ended, f"process {pid} is still running", seconds)

    async def variables(self, **overrides):
        process = await self.start("/usr/bin/env", "-0", **{"env": {}} | overrides)
        expect_equal(await process.exit_code(), 0)
        pairs = process.output().decode().split("\0")[:-1]
        return dict(pair.split("=", 1) for pair in pairs)

    async def web_server(self):
        """Run on a second connection, to outlive the connection under test."""
        process = await self.start("python3", "-c", WEB_SERVER, client=await self.connect(), pipeStdin=True)
        port = int((await process.printed(b"\n")).split()[0])
        return WebServer(self.client, process, port)

    def policy(self, *rules, network="enabled"):
        """A `sandbox` value: everything readable, then (name, access) rules."""
        root = {"type": "special", "value": {"kind": "root"}}
        entries = [{"path": root, "access": "read"}] + [
            {"path": {"type": "path", "path": self.path(name)}, "access": access} for name, access in rules
        ]
        file_system = {"type": "restricted", "entries": entries}
        return self.sandbox(type="managed", file_system=file_system, network=network)

    def sandbox(self, **permissions):
        return {
            "permissions": permissions,
            "cwd": self.path(),
            "workspaceRoots": [self.path()],
            "windowsSandboxLevel": "disabled",
            "useLegacyLandlock": False,
        }


def dial(options, **extra):
    headers = {"Authorization": f"Bearer {options.token}"} if options.token else {}
    settings = {"additional_headers": headers, "max_size": None, "proxy": None}
    return connect(options.url, **settings | extra)


def env_policy(**overrides):
    return {
        "inherit": "none",
        "ignoreDefaultExcludes": True,
        "exclude": [],
        "set": {},
        "includeOnly": [],
    } | overrides


def headers(*pairs):
    return [{"name": name, "value": value} for name, value in pairs]


def response_header(response, name):
    return [h["value"] for h in response["headers"] if h["name"].lower() == name]


def request_header(echo, name):
    return [value for key, value in echo["headers"] if key == name]


CASES = {}  # case function -> the command-line option that enables it, if any


def case(function):
    CASES[function] = None
    return function


def case_with(option):
    def register(function):
        CASES[function] = option
        return function

    return register


# --- Handshake and envelope -------------------------------------------------


@case
async def handshake_gives_each_connection_its_own_session(s):
    other = await s.connect()
    expect(isinstance(other.session_id, str) and other.session_id, "no sessionId")
    expect(other.session_id != s.client.session_id, "the sessionId was reused")


@case
async def handshake_is_needed_before_other_calls(s):
    client = await s.dial()
    await expect_error(INVALID_REQUEST, client.call("fs/getMetadata", path=s.path()))
    await client.call("initialize", clientName="conformance")
    await expect_error(INVALID_REQUEST, client.call("fs/getMetadata", path=s.path()))


@case
async def handshake_cannot_be_repeated(s):
    await expect_error(INVALID_REQUEST, s.client.call("initialize", clientName="again"))


@case
async def handshake_refuses_browser_origins(s):
    try:
        await s.dial(origin="http://localhost")
    except InvalidStatus as refusal:
        expect_equal(refusal.response.status_code, 403)
    else:
        raise AssertionError("an upgrade with an Origin header was accepted")


@case_with("token")
async def handshake_refuses_a_missing_or_wrong_token(s):
    for sent in ({}, {"Authorization": "Bearer wrong"}):
        try:
            await s.dial(additional_headers=sent)
        except InvalidStatus as refusal:
            expect_equal(refusal.response.status_code, 401)
        else:
            raise AssertionError(f"an upgrade with headers {sent} was accepted")


@case
async def environment_info_names_a_working_shell(s):
    info = await s.client.call("environment/info")
    expect(info["shell"]["name"] in ("sh", "bash", "zsh"), f"odd shell: {info}")
    expect(info["cwd"].startswith("file:///"), f"cwd is not a file URI: {info}")
    process = await s.start(info["shell"]["path"], "-c", "exit 7")
    expect_equal(await process.exit_code(), 7)


@case
async def envelope_allows_string_ids_and_a_jsonrpc_member(s):
    await s.client.send(jsonrpc="2.0", id="abc", method="environment/status")
    expect_fields((await s.client.reply_to("abc"))["result"], status="ready")


@case
async def envelope_may_arrive_in_a_binary_frame(s):
    await s.client.socket.send(b'{"id": "binary", "method": "environment/status"}')
    expect_fields((await s.client.reply_to("binary"))["result"], status="ready")


@case
async def envelope_ignores_unknown_fields(s):
    expect_equal(await s.run("echo hi", fieldFromTheFuture={"a": 1}), b"hi\n")


@case
async def envelope_unknown_method_is_reported(s):
    await expect_error(METHOD_NOT_FOUND, s.client.call("no/suchMethod"))
    await s.client.expect_usable()


@case
async def envelope_missing_params_are_reported(s):
    for method in ("process/start", "fs/readFile", "http/request"):
        await expect_error(INVALID_PARAMS, s.client.call(method))


@case
async def envelope_bad_json_is_answered_with_id_minus_one(s):
    await s.client.socket.send("not json")
    expect_fields((await s.client.reply_to(-1))["error"], code=INVALID_REQUEST)
    await s.client.expect_usable()


@case
async def envelope_pipelined_requests_get_their_own_replies(s):
    await s.run("for n in $(seq 0 29); do printf $n > $n; done")
    contents = await asyncio.gather(*(s.read(str(n)) for n in range(30)))
    expect_equal(contents, [b"%d" % n for n in range(30)])


# --- Processes --------------------------------------------------------------


@case
async def process_reports_streams_and_exit_code(s):
    process = await s.shell("echo out; echo err >&2; exit 3")
    expect_equal(await process.exit_code(), 3)
    expect_equal(process.output("stdout"), b"out\n")
    expect_equal(process.output("stderr"), b"err\n")
    expect_fields(await process.event("process/exited"), sandboxDenied=False)


@case
async def process_events_share_one_gapless_sequence(s):
    process = await s.shell("echo a; echo b >&2; sleep 0.05; echo c")
    await process.exit_code()
    events = sorted(process.events(), key=lambda event: event["seq"])
    expect_gapless(events)
    expect_fields(events[-1], method="process/closed")


@case
async def process_arguments_are_not_reinterpreted(s):
    process = await s.start("printf", "%s|", "a b", "", "$HOME", "'\"*", "é\n")
    await process.exit_code()
    expect_equal(process.output().decode(), "a b||$HOME|'\"*|é\n|")


@case
async def process_runs_in_the_decoded_cwd(s):
    await s.run("mkdir 'a b%é'")
    expect_equal(await s.run('basename "$(pwd)"', cwd=s.path("a b%é")), "a b%é\n".encode())


@case
async def process_program_is_found_on_the_childs_path(s):
    await s.run("printf '#!/bin/sh\\nexit 9' > tool; chmod +x tool")
    process = await s.start("tool", env={"PATH": str(s.directory)})
    expect_equal(await process.exit_code(), 9)


@case
async def process_arg0_can_be_overridden(s):
    expect_equal(await s.run("echo $0", arg0="renamed"), b"renamed\n")


@case
async def process_large_binary_output_is_complete(s):
    script = "import sys; sys.stdout.buffer.write(bytes(range(256)) * 16384)"
    process = await s.start("python3", "-c", script)
    expect_equal(await process.exit_code(), 0)
    expect_equal(process.output(), ALL_BYTES * 16384)


@case
async def process_exit_is_reported_while_a_child_holds_the_pipe(s):
    process = await s.shell("(for i in $(seq 200); do [ -e go ] && break; sleep 0.05; done; echo late) &")
    await process.event("process/exited")
    expect_fields(await process.call("read"), exited=True, closed=False)
    await s.write("go", b"")
    await process.event("process/closed")
    expect_equal(process.output(), b"late\n")


@case
async def process_killed_by_a_signal_exits_with_128_plus_signal(s):
    expect_equal(await (await s.shell("kill -TERM $$")).exit_code(), 143)


@case
async def process_empty_argv_is_refused(s):
    await expect_error(INVALID_PARAMS, s.start())


@case
async def process_failed_spawn_is_an_error_and_frees_the_id(s):
    await expect_error(INTERNAL_ERROR, s.start("no-such-program", processId="p"))
    await expect_error(INTERNAL_ERROR, s.start("true", processId="p", cwd=s.path("no")))
    expect_equal(await s.run("echo hi", processId="p"), b"hi\n")


@case
async def process_duplicate_id_is_refused(s):
    await s.start("sleep", "30", processId="p")
    await expect_error(INVALID_REQUEST, s.start("true", processId="p"))


@case
async def process_ids_are_private_to_a_session(s):
    mine = await s.start("sleep", "30", processId="p")
    other = await s.connect()
    expect_fields(await other.call("process/terminate", processId="p"), running=False)
    expect_equal(await s.run("echo hi", client=other, processId="p"), b"hi\n")
    expect_equal(mine.events(), [])


@case
async def process_stdin_is_empty_unless_piped(s):
    expect_equal(await s.run("cat"), b"")
    process = await s.start("sleep", "30")
    expect_equal(await process.write(b"x"), "stdinClosed")


@case
async def process_piped_stdin_carries_any_bytes(s):
    process = await s.start("head", "-c", "256", pipeStdin=True)
    expect_equal(await process.write(ALL_BYTES), "accepted")
    await process.exit_code()
    expect_equal(process.output(), ALL_BYTES)


@case
async def process_repeated_write_id_is_delivered_once(s):
    process = await s.start("cat", pipeStdin=True)
    for data, write_id in ((b"a", "1"), (b"a", "1"), (b"b", "2")):
        expect_equal(await process.write(data, write_id), "accepted")
    expect_equal(await process.printed(b"b"), b"ab")


@case
async def process_unknown_id_has_a_fixed_answer_per_method(s):
    ghost = Process(s.client, "ghost")
    expect_equal(await ghost.write(b"x"), "unknownProcess")
    expect_fields(await ghost.call("terminate"), running=False)
    expect_equal(await ghost.call("signal", signal="interrupt"), {})
    await expect_error(INVALID_REQUEST, ghost.call("read"))


@case
async def process_tty_is_a_real_terminal(s):
    process = await s.shell("test -t 0 && stty size >&2", tty=True)
    expect_equal(await process.exit_code(), 0)
    expect_equal(process.output("pty"), b"24 80\r\n")


@case
async def process_tty_takes_input_and_control_c(s):
    process = await s.shell('read x; echo "got-$x"; exec sleep 30', tty=True)
    await process.write(b"abc\n")
    await process.printed(b"got-abc")
    await process.write(b"\x03")
    expect(await process.exit_code() != 0, "an interrupted process reported success")


@case
async def process_interrupt_sends_sigint(s):
    script = "trap 'exit 42' INT; echo ready; for i in $(seq 300); do sleep 0.1; done"
    process = await s.shell(script)
    await process.printed(b"ready")
    await process.call("signal", signal="interrupt")
    expect_equal(await process.exit_code(), 42)


@case
async def process_terminate_beats_a_term_handler(s):
    process = await s.shell("trap '' TERM; echo ready; sleep 60")
    await process.printed(b"ready")
    expect_fields(await process.call("terminate"), running=True)
    expect(await process.exit_code() != 0, "a terminated process reported success")
    expect_fields(await process.call("terminate"), running=False)


@case
async def process_terminate_reaches_children(s):
    process = await s.shell("sleep 60 >/dev/null 2>&1 & echo $!; wait")
    child = int(await process.printed(b"\n"))
    expect(await s.is_running(child), "the child is not visible in /proc")
    await process.call("terminate")
    await s.expect_ends(child)


@case
async def process_read_replays_a_finished_process(s):
    process = await s.shell("echo hi; exit 5")
    await process.exit_code()
    state = await process.call("read")
    expect_equal(joined(state["chunks"]), b"hi\n")
    expect_fields(state, exited=True, exitCode=5, closed=True, failure=None)
    expect_fields(state, nextSeq=len(process.events()) + 1)


@case
async def process_read_pages_by_whole_chunks(s):
    process = await s.start("cat", pipeStdin=True)
    for word in (b"first", b"second"):
        await process.write(word)
        await process.printed(word)
    page = await process.call("read", maxBytes=1)
    expect_equal(joined(page["chunks"]), b"first")
    rest = await process.call("read", afterSeq=page["nextSeq"] - 1)
    expect_equal(joined(rest["chunks"]), b"second")


@case
async def process_read_wakes_up_on_output(s):
    process = await s.shell("sleep 0.3; echo hi; sleep 60")
    expect_equal(joined((await process.call("read", waitMs=60000))["chunks"]), b"hi\n")


@case
async def process_read_gives_up_after_wait_ms(s):
    process = await s.start("sleep", "30")
    started = time.monotonic()
    state = await process.call("read", waitMs=300)
    expect(time.monotonic() - started > 0.25, "the read did not wait")
    expect_fields(state, chunks=[], nextSeq=1, exited=False, exitCode=None)


@case
async def process_read_keeps_the_newest_output(s):
    process = await s.shell("head -c 3000000 /dev/zero; echo end")
    await process.exit_code()
    kept = joined((await process.call("read"))["chunks"])
    expect(kept.endswith(b"end\n"), "the newest output is missing")
    expect(len(kept) > MIB // 2, f"only {len(kept)} bytes were kept")


# --- Environment variables --------------------------------------------------


@case
async def env_without_a_policy_is_exactly_what_was_sent(s):
    sent = {"A": "x=y z", "EMPTY": ""}
    expect_equal(await s.variables(env=sent), sent)


@case
async def env_policy_inherits_from_the_environment(s):
    for inherit in ("all", "core"):
        variables = await s.variables(envPolicy=env_policy(inherit=inherit))
        expect("PATH" in variables, f"inherit={inherit} gave no PATH")


@case
async def env_policy_exclude_ignores_case_and_spares_set(s):
    policy = env_policy(inherit="all", exclude=["pa*"], set={"PAINT": "red"})
    expect_fields(await s.variables(envPolicy=policy), PATH=None, PAINT="red")


@case
async def env_policy_include_only_filters_set_but_not_env(s):
    policy = env_policy(set={"A1": "set", "A2": "set", "B": "set"}, includeOnly=["a?"])
    variables = await s.variables(envPolicy=policy, env={"A2": "env", "C": "env"})
    expect_equal(variables, {"A1": "set", "A2": "env", "C": "env"})


# --- Files ------------------------------------------------------------------


@case
async def fs_write_replaces_the_content(s):
    for data in (ALL_BYTES, b"short", b""):
        expect_equal(await s.write("f", data), {})
        expect_equal(await s.read("f"), data)


@case
async def fs_write_keeps_the_file_mode(s):
    await s.run("touch f; chmod 751 f")
    await s.write("f", b"new")
    expect_equal(await s.run("stat -c %a f"), b"751\n")


@case
async def fs_carries_eight_mebibytes_in_one_message(s):
    data = random.Random(1).randbytes(8 * MIB)
    await s.write("f", data)
    expect_equal(await s.read("f"), data)


@case
async def fs_uris_are_percent_decoded(s):
    await s.write("a b#?%é", b"seen")
    expect_equal(await s.run("cat 'a b#?%é'"), b"seen")


@case
async def fs_malformed_paths_are_refused(s):
    await s.write("f", b"x")
    uri = s.path("f")
    for path in ("f", f"{uri}?q", f"{uri}#x", f"{uri}%00", uri.replace("file:", "x:")):
        await expect_error(INVALID_PARAMS, s.client.call("fs/readFile", path=path))


@case
async def fs_missing_paths_have_their_own_error_code(s):
    for action in ("readFile", "getMetadata", "readDirectory", "canonicalize"):
        await expect_error(NOT_FOUND, s.fs(action, "no/such/path"))


@case
async def fs_write_does_not_create_parents(s):
    await expect_error(NOT_FOUND, s.write("no/f", b"x"))


@case
async def fs_read_refuses_directories_and_fifos(s):
    await s.run("mkdir d; mkfifo fifo")
    for name in ("d", "fifo"):
        await expect_error(INVALID_REQUEST, s.read(name))


@case
async def fs_create_directory_is_recursive_by_default(s):
    await expect_error(NOT_FOUND, s.fs("createDirectory", "a/b", recursive=False))
    for _ in range(2):
        await s.fs("createDirectory", "a/b")
    expect_fields(await s.fs("getMetadata", "a/b"), isDirectory=True, isFile=False)


@case
async def fs_metadata_describes_a_file(s):
    await s.run("printf hello > f; touch -d @1700000000 f")
    metadata = await s.fs("getMetadata", "f")
    expect_fields(metadata, isFile=True, isDirectory=False, isSymlink=False, size=5)
    expect_fields(metadata, modifiedAtMs=1700000000000)
    expect(isinstance(metadata["createdAtMs"], int), "createdAtMs is not an integer")


@case
async def fs_metadata_describes_a_links_target(s):
    await s.run("printf hello > f; ln -s f link")
    expect_fields(await s.fs("getMetadata", "link"), isSymlink=True, isFile=True, size=5)


@case
async def fs_follow_symlinks_false_refuses_links_anywhere_in_the_path(s):
    await s.run("mkdir d; printf old > d/f; ln -s d/f link; ln -s d dirlink")
    for name in ("link", "dirlink/f"):
        await expect_error(None, s.read(name, followSymlinks=False))
        await expect_error(None, s.write(name, b"new", followSymlinks=False))
    expect_equal(await s.read("link"), b"old")


@case
async def fs_canonicalize_resolves_links(s):
    await s.run("touch 'a b'; ln -s 'a b' link")
    parent = (await s.fs("canonicalize", ""))["path"]
    expect_fields(await s.fs("canonicalize", "link"), path=f"{parent}/a%20b")


@case
async def fs_read_directory_lists_names_and_kinds(s):
    await s.run("mkdir d; touch .hidden d/deep")
    entries = (await s.fs("readDirectory", ""))["entries"]
    kinds = {e["fileName"]: (e["isFile"], e["isDirectory"]) for e in entries}
    expect_equal(kinds, {".hidden": (True, False), "d": (False, True)})


def walk(s, **limits):
    options = {
        "maxDepth": 8,
        "maxDirectories": 100,
        "maxEntries": 100,
        "followDirectorySymlinks": False,
    }
    return s.fs("walk", "", options=options | limits)


@case
async def fs_walk_descends_and_skips_links(s):
    await s.run("mkdir d; touch d/f; ln -s d link")
    outcome = await walk(s)
    kinds = {entry["path"]: entry["kind"] for entry in outcome["entries"]}
    expect_equal(kinds, {s.path("d"): "directory", s.path("d/f"): "file"})
    expect_fields(outcome, errors=[], truncated=False)


@case
async def fs_walk_reports_truncation(s):
    await s.run("touch a b c")
    outcome = await walk(s, maxEntries=2)
    expect_equal((len(outcome["entries"]), outcome["truncated"]), (2, True))


@case
async def fs_remove_is_recursive_and_forced_by_default(s):
    await s.run("mkdir d; touch d/f")
    await expect_error(None, s.fs("remove", "d", recursive=False))
    for _ in range(2):
        await s.fs("remove", "d")
    await expect_error(NOT_FOUND, s.fs("remove", "d", force=False))


@case
async def fs_remove_unlinks_a_link_and_spares_its_target(s):
    await s.run("mkdir d; printf kept > d/f; ln -s d link")
    await s.fs("remove", "link", recursive=True)
    await s.expect_missing("link")
    expect_equal(await s.read("d/f"), b"kept")


@case
async def fs_copy_handles_files_and_trees(s):
    await s.run("mkdir -p d/e; printf data > d/e/f")
    await s.copy("d/e/f", "file")
    await s.copy("d", "tree", recursive=True)
    expect_equal(await s.run("cat file tree/e/f"), b"datadata")


@case
async def fs_copy_refuses_unsafe_directory_copies(s):
    await s.run("mkdir d")
    await expect_error(INVALID_REQUEST, s.copy("d", "e"))
    await expect_error(INVALID_REQUEST, s.copy("d", "d/inside", recursive=True))


@case
async def fs_blocks_are_read_by_offset(s):
    await s.write("f", b"hello")
    expect_fields(await s.fs("open", "f", handleId="h"), handleId="h")
    middle = await s.client.call("fs/readBlock", handleId="h", offset=1, len=2)
    expect_fields(middle, chunk=encode(b"el"), eof=False)
    tail = await s.client.call("fs/readBlock", handleId="h", offset=3, len=9)
    expect_fields(tail, chunk=encode(b"lo"), eof=True)


@case
async def fs_handles_are_unique_until_closed(s):
    await s.write("f", b"x")
    await s.fs("open", "f", handleId="h")
    await expect_error(INVALID_REQUEST, s.fs("open", "f", handleId="h"))
    for _ in range(2):
        await s.client.call("fs/close", handleId="h")
    read = s.client.call("fs/readBlock", handleId="h", offset=0, len=1)
    await expect_error(NOT_FOUND, read)


# --- Features that only count when advertised -------------------------------


@case
async def capability_file_write_streaming(s):
    await s.require("fileWriteStreaming")
    await s.write("f", b"old and longer")
    await s.fs("open", "f", handleId="h", mode="replace")
    for offset, data in ((2, b"cd"), (0, b"ab")):
        await s.client.call("fs/writeBlock", handleId="h", offset=offset, chunk=encode(data))
    await s.client.call("fs/close", handleId="h")
    expect_equal(await s.read("f"), b"abcd")


@case
async def capability_metadata_batch(s):
    await s.require("fsMetadataBatch")
    batch = await s.client.call("fs/getMetadataBatch", paths=[s.path(), s.path("no")])
    found, missing = batch["results"]
    expect_fields(found["Ok"], isDirectory=True)
    expect_fields(missing["Err"], code=NOT_FOUND)


@case
async def capability_watch_missing(s):
    await s.require("fsWatchMissing")
    watch = await s.client.call("fs/watchMissing", watchId=7, missing=[s.path("f")])
    expect(isinstance(watch["watching"], bool), "watching is not a boolean")
    if watch["watching"]:
        await s.run("touch f")
        change = await s.client.wait_for(lambda m: m.get("method") == "fs/missingChanged")
        expect_fields(change["params"], watchId=7)


@case
async def capability_header_values_from_variables(s):
    await s.require("httpHeaderEnvVars")
    web = await s.web_server()
    path = (await s.variables(envPolicy=env_policy(inherit="all")))["PATH"]
    header = {"name": "x-path", "value": "is ", "valueEnvVar": "PATH"}
    expect_equal(request_header(await web.echo(headers=[header]), "x-path"), [f"is {path}"])
    unset = header | {"valueEnvVar": "NO_SUCH_VARIABLE"}
    await expect_error(INVALID_PARAMS, web.echo(headers=[unset]))


# --- Sandbox policies: enforce or refuse, never ignore ----------------------


async def attempt(start):
    """Let a sandboxed process finish. A server may also refuse to start it."""
    with suppress(RpcError):
        await (await start).exit_code()


@case
async def sandbox_disabled_and_external_add_no_limits(s):
    for permissions in (
        {"type": "disabled"},
        {"type": "external", "network": "enabled"},
    ):
        sandbox = s.sandbox(**permissions)
        await s.write("f", permissions["type"].encode(), sandbox=sandbox)
        expect_equal(await s.read("f", sandbox=sandbox), permissions["type"].encode())


@case
async def sandbox_read_only_policy_stops_file_changes(s):
    await s.write("f", b"old")
    await expect_error(None, s.write("f", b"new", sandbox=s.policy()))
    await expect_error(None, s.fs("remove", "f", sandbox=s.policy()))
    expect_equal(await s.read("f", sandbox=s.policy()), b"old")


@case
async def sandbox_most_specific_entry_wins(s):
    await s.run("mkdir locked hidden; touch hidden/f")
    policy = s.policy(("locked", "read"), ("hidden", "deny"), ("", "write"))
    await s.write("f", b"x", sandbox=policy)
    await expect_error(None, s.write("locked/f", b"x", sandbox=policy))
    await expect_error(None, s.read("hidden/f", sandbox=policy))
    await s.expect_missing("locked/f")


@case
async def sandbox_applies_to_where_a_link_leads(s):
    await s.run("mkdir open locked; ln -s ../locked open/link")
    policy = s.policy(("open", "write"))
    await expect_error(None, s.write("open/link/f", b"x", sandbox=policy))
    await s.expect_missing("locked/f")


@case
async def sandbox_read_only_process_cannot_write(s):
    await attempt(s.shell("touch f", sandbox=s.policy()))
    await s.expect_missing("f")


@case
async def sandbox_restricted_network_blocks_even_loopback(s):
    web = await s.web_server()
    script = f"import socket; socket.create_connection(('127.0.0.1', {web.port}), 3); open('connected', 'w')"
    policy = s.policy(("", "write"), network="restricted")
    await attempt(s.start("python3", "-c", script, sandbox=policy))
    await s.expect_missing("connected")


# --- HTTP -------------------------------------------------------------------


@case
async def http_request_is_made_inside_the_environment(s):
    web = await s.web_server()
    response = await web.request(
        "/echo/201",
        method="POST",
        headers=headers(("authorization", "Bearer test")),
        bodyBase64=encode(ALL_BYTES),
    )
    expect_fields(response, status=201)
    expect_equal(response_header(response, "content-type"), ["text/plain"])
    seen = json.loads(decode(response["bodyBase64"]))
    expect_fields(seen, method="POST", body=ALL_BYTES.hex())
    expect_equal(request_header(seen, "authorization"), ["Bearer test"])


@case
async def http_method_and_query_are_passed_on(s):
    web = await s.web_server()
    for method in ("PUT", "PATCH", "DELETE"):
        seen = await web.echo("/echo?a=1&b=%2F", method=method)
        expect_fields(seen, method=method, path="/echo?a=1&b=%2F")


@case
async def http_repeated_headers_survive_both_ways(s):
    web = await s.web_server()
    response = await web.request("/echo", headers=headers(("x-a", "1"), ("x-a", "2")))
    expect_equal(response_header(response, "set-cookie"), ["a=1", "b=2"])
    seen = json.loads(decode(response["bodyBase64"]))
    expect_equal(request_header(seen, "x-a"), ["1", "2"])


@case
async def http_keeps_no_cookies(s):
    web = await s.web_server()
    await web.echo()
    expect_equal(request_header(await web.echo(), "cookie"), [])


@case
async def http_error_status_is_a_normal_result(s):
    web = await s.web_server()
    for status in (404, 500):
        expect_fields(await web.request(f"/echo/{status}"), status=status)


@case
async def http_large_binary_body_is_complete(s):
    response = await (await s.web_server()).request("/bytes/16384")
    expect_equal(decode(response["bodyBase64"]), ALL_BYTES * 16384)


@case
async def http_gzip_body_agrees_with_its_headers(s):
    response = await (await s.web_server()).request("/gzip")
    is_decoded = decode(response["bodyBase64"]) == b"plain"
    encodings = response_header(response, "content-encoding")
    expect_equal(encodings, [] if is_decoded else ["gzip"])


@case
async def http_redirects_rewrite_or_keep_a_post(s):
    web = await s.web_server()
    for status in (301, 302, 303, 307, 308):
        seen = await web.echo(f"/redirect/{status}", method="POST", bodyBase64="eA==")
        method, body = ("POST", "78") if status > 303 else ("GET", "")
        expect_fields(seen, path="/echo", method=method, body=body)


@case
async def http_redirect_policy_stop_returns_the_redirect(s):
    response = await (await s.web_server()).request("/redirect/302", redirectPolicy="stop")
    expect_fields(response, status=302)
    expect_equal(response_header(response, "location"), ["/echo"])


@case
async def http_redirects_end_after_ten_hops(s):
    web = await s.web_server()
    expect_fields(await web.request("/hops/10"), status=200)
    await expect_error(INTERNAL_ERROR, web.request("/hops/11"))


@case
async def http_redirect_to_another_origin_drops_credentials(s):
    web, other = await s.web_server(), await s.web_server()
    sent = headers(("authorization", "Bearer test"))
    same_origin = await web.echo("/redirect/302", headers=sent)
    expect_equal(request_header(same_origin, "authorization"), ["Bearer test"])
    other_origin = await web.echo(f"/elsewhere/{other.port}", headers=sent)
    expect_equal(request_header(other_origin, "authorization"), [])


@case
async def http_timeout_fails_the_request_and_hangs_up(s):
    web = await s.web_server()
    await expect_error(INTERNAL_ERROR, web.request("/silent", timeoutMs=700))
    await web.expect_hangup()


@case
async def http_refused_connection_is_an_error(s):
    web = await s.web_server()
    await web.process.call("terminate")
    await web.process.exit_code()
    await expect_error(INTERNAL_ERROR, web.request("/echo"))


@case
async def http_truncated_body_is_an_error(s):
    await expect_error(INTERNAL_ERROR, (await s.web_server()).request("/truncated"))


@case
async def http_malformed_requests_are_refused(s):
    web = await s.web_server()
    for params in (
        {"url": "not a url"},
        {"url": s.path()},
        {"method": "G T"},
        {"headers": headers(("a b", "x"))},
        {"headers": headers(("a", "x\r\nb: y"))},
        {"bodyBase64": "!"},
    ):
        await expect_error(INVALID_PARAMS, web.request("/echo", **params))


@case
async def http_stream_sends_headers_then_live_deltas(s):
    web = await s.web_server()
    response = await web.stream("/gated")
    expect_fields(response, status=202, bodyBase64="")
    expect_equal(response_header(response, "content-type"), ["text/event-stream"])
    [first] = await web.deltas(until_done=False)
    expect_fields(first, seq=1, deltaBase64=encode(b"event: ok\n\n"), done=False)
    await web.request("/release", requestId="release")
    deltas = await web.deltas()
    expect_gapless(deltas)
    expect_equal(joined(deltas, "deltaBase64"), b"event: ok\n\nevent: end\n\n")
    expect_fields(deltas[-1], deltaBase64="", done=True, error=None)


@case
async def http_stream_reply_precedes_the_first_delta(s):
    web = await s.web_server()
    before = len(s.client.received)
    response = await web.stream("/bytes/1")
    await web.deltas()
    expect_fields(s.client.received[before], result=response)


@case
async def http_stream_of_a_large_body_uses_bounded_deltas(s):
    web = await s.web_server()
    await web.stream("/bytes/16384")
    deltas = await web.deltas()
    expect_gapless(deltas)
    expect_equal(joined(deltas, "deltaBase64"), ALL_BYTES * 16384)
    expect(all(len(decode(d["deltaBase64"])) <= MIB for d in deltas), "delta over 1 MiB")


@case
async def http_stream_without_a_body_still_ends(s):
    web = await s.web_server()
    await web.stream("/echo", method="HEAD")
    [only] = await web.deltas()
    expect_fields(only, seq=1, deltaBase64="", done=True, error=None)


@case
async def http_streams_run_side_by_side(s):
    web = await s.web_server()
    await web.stream("/endless", requestId="slow")
    await web.stream("/bytes/1", requestId="quick")
    deltas = await web.deltas("quick")
    expect_gapless(deltas)
    expect_equal(joined(deltas, "deltaBase64"), ALL_BYTES)


@case
async def http_stream_id_is_taken_while_active(s):
    web = await s.web_server()
    await web.stream("/endless")
    await expect_error(INVALID_PARAMS, web.stream("/echo"))
    expect_fields(await web.request("/echo"), status=200)


@case
async def http_stream_id_is_free_after_an_end_or_a_failure(s):
    web = await s.web_server()
    await expect_error(INTERNAL_ERROR, web.stream("/hops/11"))
    await web.stream("/echo")
    await web.deltas()
    await s.client.expect_usable()
    expect_fields(await web.stream("/echo"), status=200)


@case
async def http_stream_reports_a_truncated_body_in_the_last_delta(s):
    web = await s.web_server()
    await web.stream("/truncated")
    deltas = await web.deltas()
    expect_equal(joined(deltas, "deltaBase64"), b"abc")
    expect(deltas[-1].get("error"), "the last delta has no error")


@case
async def http_stream_timeout_covers_the_body(s):
    web = await s.web_server()
    expect_fields(await web.stream("/endless", timeoutMs=1000), status=202)
    expect((await web.deltas())[-1].get("error"), "the last delta has no error")
    await web.expect_hangup()


# --- Disconnect and resume --------------------------------------------------


async def open_endless_stream(s):
    web = await s.web_server()
    await web.stream("/endless")
    await web.process.printed(b"waiting")
    await asyncio.sleep(0.2)
    expect(b"hangup" not in web.process.output(), "the stream ended by itself")
    return web


@case
async def disconnect_by_dropping_ends_http_streams(s):
    web = await open_endless_stream(s)
    s.client.drop()
    await web.expect_hangup()


@case
async def disconnect_by_closing_ends_http_streams(s):
    web = await open_endless_stream(s)
    await s.client.socket.close()
    await web.expect_hangup()


@case
async def disconnect_ends_an_http_request_that_awaits_headers(s):
    web = await s.web_server()
    url = f"http://127.0.0.1:{web.port}/silent"
    params = {"method": "GET", "url": url, "requestId": "r"}
    await s.client.send(id="pending", method="http/request", params=params)
    await web.process.printed(b"waiting")
    s.client.drop()
    await web.expect_hangup()


@case
async def resume_continues_a_process_and_replays_missed_output(s):
    lost = await s.connect()
    script = "until [ -e go ]; do sleep 0.05; done; echo missed; touch done; head -n 1"
    started = await s.shell(script, client=lost, pipeStdin=True)
    lost.drop()
    await s.run("touch go; until [ -e done ]; do sleep 0.05; done")
    client = await s.resume(lost.session_id)
    expect_equal(client.session_id, lost.session_id)
    process = Process(client, started.id)
    expect_equal(joined((await process.call("read", waitMs=2000))["chunks"]), b"missed\n")
    await process.write(b"live\n")
    expect_equal(await process.exit_code(), 0)
    expect(process.output().endswith(b"live\n"), "notifications did not resume")


@case
async def resume_does_not_keep_file_handles(s):
    await s.write("f", b"x")
    await s.fs("open", "f", handleId="h")
    s.client.drop()
    client = await s.resume(s.client.session_id)
    read = client.call("fs/readBlock", handleId="h", offset=0, len=1)
    await expect_error(NOT_FOUND, read)


@case
async def resume_of_an_attached_session_is_refused(s):
    client = await s.dial()
    attach = client.handshake(resumeSessionId=s.client.session_id)
    await expect_error(ALREADY_ATTACHED, attach)
    await s.client.expect_usable()


@case
async def resume_of_an_unknown_session_is_refused(s):
    client = await s.dial()
    attach = client.handshake(resumeSessionId=str(uuid.uuid4()))
    await expect_error(INVALID_REQUEST, attach)


@case_with("session_ttl")
async def resume_window_ends_and_takes_the_processes_with_it(s):
    seconds = s.options.session_ttl + 2 * PROMPTLY
    lost = await s.connect()
    process = await s.shell(f"echo $$; exec sleep {seconds + 60:.0f}", client=lost)
    pid = int(await process.printed(b"\n"))
    expect(await s.is_running(pid), "the process is not visible in /proc")
    lost.drop()
    await s.expect_ends(pid, seconds)
    attach = (await s.dial()).handshake(resumeSessionId=lost.session_id)
    await expect_error(INVALID_REQUEST, attach)


# --- Beyond the current server's defaults -----------------------------------


@case_with("concurrent")
async def concurrent_long_poll_does_not_block_other_calls(s):
    process = await s.start("cat", pipeStdin=True)
    poll = process.call("read", waitMs=60000)
    state, _ = await asyncio.gather(poll, process.write(b"hi"))
    expect_equal(joined(state["chunks"]), b"hi")


@case_with("concurrent")
async def concurrent_slow_http_request_does_not_block_other_calls(s):
    web = await s.web_server()
    slow, _ = await asyncio.gather(web.request("/gated"), web.request("/release", requestId="release"))
    expect_fields(slow, status=202)


@case_with("legacy")
async def legacy_plain_paths_work_and_are_not_decoded(s):
    await s.write("a%20b", b"seen")
    expect_equal(await s.run("cat a%20b"), b"seen")


@case_with("legacy")
async def legacy_write_needs_no_write_id(s):
    process = await s.start("cat", pipeStdin=True)
    for _ in range(2):
        expect_fields(await process.call("write", chunk=encode(b"a")), status="accepted")
    expect_equal(await process.printed(b"aa"), b"aa")


# --- Runner -----------------------------------------------------------------


def selected_cases(options):
    return [
        function
        for function, option in CASES.items()
        if (option is None or getattr(options, option))
        and (not options.only or any(word in function.__name__ for word in options.only))
        and not any(word in function.__name__ for word in options.skip)
    ]


def describe(error, function):
    frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
    lines = [frame.lineno for frame in frames if frame.name == function.__name__]
    place = f"line {lines[0]}" if lines else "set-up"
    return f"{place}: {type(error).__name__} {error}"


async def run_case(function, options):
    """Return the verdict and its reason."""
    scene = Scene(options, plain_paths=CASES[function] == "legacy")
    extra_time = options.session_ttl if CASES[function] == "session_ttl" else 0
    try:
        async with asyncio.timeout(options.timeout + extra_time):
            await scene.set_up()
            await function(scene)
    except NotAdvertised as capability:
        return "skip", f"{capability} is not advertised"
    except Exception as error:  # noqa: BLE001 - any surprise fails this case only
        return "FAIL", describe(error, function)
    else:
        return "ok", ""
    finally:
        with suppress(Exception):
            await asyncio.wait_for(scene.tear_down(), PROMPTLY)
        for client in scene.clients:
            client.drop()


async def main(options):
    try:
        await (await dial(options)).close()
    except (OSError, WebSocketException) as error:
        print(f"FAIL cannot connect: {error}\n0 passed, 1 failed")
        return 1
    verdicts = Counter()
    for function in selected_cases(options):
        verdict, reason = await run_case(function, options)
        verdicts[verdict] += 1
        print(f"{verdict:4} {function.__name__}  {reason}".rstrip(), flush=True)
    if verdicts["skip"]:
        print(f"{verdicts['skip']} skipped")
    print(f"{verdicts['ok']} passed, {verdicts['FAIL']} failed")
    return 1 if verdicts["FAIL"] or not verdicts["ok"] else 0


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("url", help="ws:// URL of the exec-server")
    add(
        "--workdir",
        type=PurePosixPath,
        required=True,
        help="writable absolute directory in the served environment",
    )
    add("--path", default="/usr/local/bin:/usr/bin:/bin", help="PATH for processes")
    add("--token", help="bearer token; also checks that others are refused")
    add("--only", action="append", default=[], help="run names containing this")
    add("--skip", action="append", default=[], help="omit names containing this")
    add("--timeout", type=float, default=20, help="seconds for each case")
    add(
        "--legacy",
        action="store_true",
        help="add what older Codex and early OpenClaw accept: plain paths, no writeId",
    )
    add(
        "--concurrent",
        action="store_true",
        help="add cases in which one slow request must not hold up another",
    )
    add(
        "--session-ttl",
        type=float,
        default=0,
        help="seconds a dropped session is kept; adds a case that waits this out",
    )
    options = parser.parse_args()
    if not options.workdir.is_absolute():
        parser.error("--workdir must be an absolute path")
    return options


if __name__ == "__main__":
    sys.exit(asyncio.run(main(parse_options())))
