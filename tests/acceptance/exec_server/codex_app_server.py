"""Check the way that OpenClaw connects: `codex app-server` is told of an exec-server, and works there.

    python codex_app_server.py URL --workdir /workspace --command 'echo hi'

The scripted model of codex_end_to_end.py has Codex run one command, in a login
shell as Codex does by default. What the model was shown of it is printed. Run
this in a loopback-only network namespace.
"""

import argparse
import asyncio
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path

from codex_end_to_end import ScriptedModel, function_call, responses_api, write_codex_home

TIMEOUT = 180
MAX_LINE = 16 * 1024 * 1024


class OneCommand(ScriptedModel):
    def __init__(self, command):
        super().__init__(directory=None, token=None)
        self.steps = iter([lambda: function_call("command", "exec_command", cmd=command, yield_time_ms=30000)])


class AppServer:
    def __init__(self, process):
        self.process = process
        self.ids = itertools.count(1)

    def send(self, **message):
        self.process.stdin.write(json.dumps(message).encode() + b"\n")

    async def wait_for(self, matches):
        while line := await self.process.stdout.readline():
            if matches(message := json.loads(line)):
                return message
        sys.exit("codex app-server ended")

    async def call(self, method, **params):
        request_id = next(self.ids)
        self.send(id=request_id, method=method, params=params)
        reply = await self.wait_for(lambda message: message.get("id") == request_id and "method" not in message)
        if "error" in reply:
            sys.exit(f"{method} failed: {reply['error']}")
        return reply["result"]


async def take_turn(codex, options):
    client = {"name": "acceptance", "version": "1"}
    await codex.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
    codex.send(method="initialized")
    await codex.call("environment/add", environmentId="tester", execServerUrl=options.url)
    started = await codex.call(
        "thread/start",
        environments=[{"environmentId": "tester", "cwd": options.workdir}],
        sandbox=options.sandbox,
        ephemeral=True,
    )
    prompt = [{"type": "text", "text": "Follow the script."}]
    await codex.call("turn/start", threadId=started["thread"]["id"], input=prompt)
    completed = await codex.wait_for(lambda message: message.get("method") == "turn/completed")
    return completed["params"]["turn"]


async def main(options):
    model = OneCommand(options.command)
    with tempfile.TemporaryDirectory() as home, responses_api(model) as api_port:
        write_codex_home(Path(home), api_port)
        process = await asyncio.create_subprocess_exec(
            options.codex,
            "app-server",
            env={"PATH": os.environ["PATH"], "HOME": home, "CODEX_HOME": home},
            cwd=home,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=MAX_LINE,
        )
        try:
            turn = await asyncio.wait_for(take_turn(AppServer(process), options), TIMEOUT)
        finally:
            process.stdin.close()
            await asyncio.wait_for(process.communicate(), TIMEOUT)
    if turn["status"] != "completed":
        sys.exit(f"the turn did not complete: {turn}")
    print(json.loads(model.result("command")))


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url", help="ws:// URL of the exec-server, with its secret")
    parser.add_argument("--workdir", required=True, help="absolute directory in the served environment")
    parser.add_argument("--command", required=True, help="shell command for Codex to run there")
    parser.add_argument("--codex", default="codex", help="the Codex executable")
    parser.add_argument("--sandbox", default="danger-full-access", choices=["danger-full-access", "workspace-write"])
    return parser.parse_args()


if __name__ == "__main__":
    asyncio.run(main(parse_options()))
