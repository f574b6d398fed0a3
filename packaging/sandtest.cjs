#!/usr/bin/env node
// The `sandtest` command of the npm package. It runs the binary in this platform's optional dependency.
"use strict";

const { spawn } = require("node:child_process");
const { constants } = require("node:os");
const { isatty } = require("node:tty");

/** sandtest's own exit code for a failure that is not a test's. */
const BROKEN = 3;
const dependency = `sandtest-${process.platform}-${process.arch}`;

function fail(message) {
  console.error(`error: ${message}`);
  process.exit(BROKEN);
}

function findBinary() {
  if (!(dependency in require("../package.json").optionalDependencies)) {
    fail(`sandtest has no binary for ${process.platform} on ${process.arch}`);
  }
  try {
    return require.resolve(`${dependency}/bin/sandtest`);
  } catch {
    return fail(`the package ${dependency} is missing; install sandtest again, with its optional dependencies`);
  }
}

const [binary, args] = [findBinary(), process.argv.slice(2)];
// From Node 22.15 on, the binary takes the place of this process.
process.execve?.(binary, [binary, ...args], process.env);

const child = spawn(binary, args, { stdio: "inherit" });
const onTerminal = [0, 1, 2].some(isatty);
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) {
  // A terminal sends its Ctrl-C to the child too, and a second one would cut the clean-up short.
  process.on(signal, () => (signal === "SIGINT" && onTerminal) || child.kill(signal));
}
child.on("error", (error) => fail(`cannot run ${binary}: ${error.code}`));
child.on("exit", (code, signal) => process.exit(code ?? 128 + constants.signals[signal]));
