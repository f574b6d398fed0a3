// For `node --import sandtest/node-test --test`.

import { relative } from "node:path";
import { beforeEach } from "node:test";
import { HOOK_TIMEOUT, Session } from "./session.cjs";

/** @typedef {import("node:test").TestContext & { passed?: boolean, error?: Error | null }} Test */

// `node --test` runs each file in a child process, and only those need a stack.
if (process.env.NODE_TEST_CONTEXT || !process.execArgv.includes("--test")) {
  const session = await Session.open(process.cwd());
  /** @type {Test | undefined} */
  let current;

  /** @param {Test} test */
  const start = async (test) => {
    // A subtest is a part of its parent's case.
    if (current && test.fullName.startsWith(`${current.fullName} > `)) {
      return;
    }
    const name = [relative(process.cwd(), process.argv[1]), ...test.fullName.split(" > ")].join("::");
    if (!(await session.start(name))) {
      test.skip();
      // Only an error keeps the test's body from running.
      throw new Error("this case was not chosen");
    }
    current = test;
    test.after(() => finish(name, test), { timeout: HOOK_TIMEOUT });
  };

  /**
   * @param {string} name
   * @param {Test} test
   */
  const finish = async (name, test) => {
    current = undefined;
    // The runner wraps what the test has thrown.
    const errors = test.error ? [test.error.cause instanceof Error ? test.error.cause : test.error] : [];
    const { trace, error } = await session.finish(name, { outcome: errors.length ? "failed" : "passed", errors }, true);
    if (trace) {
      test.diagnostic(trace);
    }
    if (error) {
      throw error;
    }
  };

  beforeEach((test) => start(/** @type {Test} */ (test)), { timeout: HOOK_TIMEOUT });
}
