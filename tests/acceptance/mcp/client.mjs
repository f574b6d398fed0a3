// Lists and calls tools through the official TypeScript client, with and without `initialize`.
//
//     node client.mjs NODE_MODULES SANDTEST

import assert from "node:assert/strict";
import { createRequire } from "node:module";

const [modules, sandtest] = process.argv.slice(2);
const require = createRequire(`${modules}/`);
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

for (const mode of ["legacy", { pin: "2026-07-28" }]) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport({ command: sandtest, args: ["mcp"], env: process.env }));

  const { tools } = await client.listTools();
  assert.equal(tools.find((tool) => tool.name === "sandbox_fs_read").annotations.readOnlyHint, true);

  const ran = await client.callTool({ name: "sandbox_run", arguments: { command: "echo $((6 * 7))" } });
  assert.equal(JSON.parse(ran.content[0].text).data.stdout, "42\n");

  const progress = [];
  const yaml = "tests: [{name: adds, steps: [{run: 'echo $((1 + 2))', expect: {stdout: {$contains: '3'}}}]}]";
  const tested = await client.callTool(
    { name: "stack_test", arguments: { yaml } },
    { onprogress: ({ message }) => progress.push(message) },
  );
  assert.equal(tested.structuredContent.data?.verdict, "passed", tested.content[0].text);
  assert.ok(progress.some((message) => message.includes("adds")), `${progress}`);

  const refused = await client.callTool({ name: "sandbox_inspect", arguments: { name: "nobody" } });
  assert.equal(refused.isError, true);

  console.log(client.getNegotiatedProtocolVersion());
  await client.close();
}
