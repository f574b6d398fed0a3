"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const { createInterface } = require("node:readline");

/** @typedef {{ url: string, token: string }} Server */

/** @type {Promise<Server> | undefined} */
let started;

/**
 * The control API: that of the sandbox which this process is in, or else one that ends with this process.
 * @param {string} folder A folder in the project.
 * @returns {Promise<Server>}
 */
exports.findServer = async function (folder) {
  const { SANDTEST_URL: url, SANDTEST_TOKEN: token, STUB_URL: stubs } = process.env;
  if (url && token) {
    return { url, token };
  } else if (stubs?.endsWith(".sandtest.internal")) {
    throw new Error("sandtest: a long-lived stack cannot be replaced between tests; use `sandtest run`");
  }
  return (started ??= start(folder));
};

/**
 * @param {string} cwd
 * @returns {Promise<Server>}
 */
async function start(cwd) {
  const binary = process.env.SANDTEST_BINARY || "sandtest";
  const child = spawn(binary, ["serve"], { cwd, detached: true, stdio: ["pipe", "pipe", "ignore"] });
  await once(child, "spawn").catch((error) => {
    throw new Error(`sandtest: cannot run \`${binary}\`: ${error.code}; install sandtest, or set SANDTEST_BINARY to its path`);
  });
  const line = await firstLine(child.stdout);
  const { url, token, error } = line.startsWith("{") ? JSON.parse(line) : {};
  if (!url) {
    throw new Error(`sandtest: ${error ?? `\`${binary}\` is too old for this plug-in; upgrade sandtest`}`);
  }
  // The server ends when its standard input closes, which happens however this process ends.
  for (const handle of [child, child.stdin, child.stdout]) {
    /** @type {{ unref(): void }} */ (/** @type {unknown} */ (handle)).unref();
  }
  return { url, token };
}

/**
 * @param {NodeJS.ReadableStream} input
 * @returns {Promise<string>}
 */
function firstLine(input) {
  return new Promise((resolve, reject) => {
    createInterface({ input })
      .once("line", resolve)
      .once("close", () => resolve(""))
      .on("error", reject);
  });
}

exports.firstLine = firstLine;
