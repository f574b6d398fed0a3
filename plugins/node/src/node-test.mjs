// For `node --import sandtest/node-test --test`.

import { createHook } from "node:async_hooks";
import { relative } from "node:path";
import { after, beforeEach } from "node:test";
import { HOOK_TIMEOUT, Session } from "./session.cjs";

/** @typedef {import("node:test").TestContext & { passed?: boolean, error?: Error | null }} Test */

// `node --test` runs each file in a child process, and only those need a stack.
if (process.env.NODE_TEST_CONTEXT || !process.execArgv.includes("--test")) {
  const session = await Session.open(process.cwd());
  /** @type {Test | undefined} */
  let current;

  // A hook cannot keep a test's body from running, but for an error, which would fail the whole run. So where the
  // user has chosen cases, the runner's own objects are noted as it makes them, and the others lose their bodies.
  /** @type {{ signal?: AbortSignal, fn?: unknown }[]} */
  const internals = [];
  if ((await session.post("cases/select", { names: [""] })).names.length === 0) {
    createHook({ init: (_id, type, _trigger, resource) => type === "Test" && internals.push(resource) }).enable();
  }

  /** @param {Test} test */
  const start = async (test) => {
    // A subtest is a part of its parent's case.
    if (current && test.fullName.startsWith(`${current.fullName} > `)) {
      return;
    }
    const name = [relative(process.cwd(), process.argv[1]), ...test.fullName.split(" > ")].join("::");
    if (!(await session.start(name))) {
      test.skip();
      const own = internals.find(({ signal, fn }) => fn && signal === test.signal);
      if (!own) {
        throw new Error("this case was not to run");
      }
      own.fn = () => {};
      return;
    }
    current = test;
    afterOwnHooks(test, () => finish(name, test));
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

  // In Node 20, a file still passes if a hook at its top level throws.
  const check = () =>
    session.check().catch((error) => {
      console.error(error.message);
      process.exitCode = 1;
    });
  // Hooks run in the order they were added, so one that is added from a hook runs after the file's own.
  after((root) => /** @type {Test} */ (root).after(check, { timeout: HOOK_TIMEOUT }));
}

/**
 * Runs `end` after the hooks that the test's body adds with `after`, which are a part of its case.
 * @param {Test} test
 * @param {() => Promise<void>} end
 */
function afterOwnHooks(test, end) {
  let hasEnded = false;
  const endOnce = async () => {
    if (!hasEnded) {
      hasEnded = true;
      await end();
    }
  };
  test.after(() => test.after(endOnce, { timeout: HOOK_TIMEOUT }));
  // A hook that fails keeps the later ones from running. The test has failed then, so a further error adds nothing.
  test.signal.addEventListener("abort", () => endOnce().catch(() => {}));
}
