// For vitest's `setupFiles`.

import { afterAll, beforeEach } from "vitest";
import { HOOK_TIMEOUT, Session } from "./session.cjs";

/** @typedef {import("vitest").RunnerTask} Task */

/** @type {Session} With `isolate: false`, one process runs several files. */
const session = Reflect.get(globalThis, Symbol.for("sandtest.session")) ?? (await Session.open(process.cwd()));
await session.post("setup");

/** @type {Set<Task>} The tests that have come to their hooks. */
const seen = new Set();

beforeEach(async ({ task, skip, onTestFinished }) => {
  seen.add(task);
  if (!(await session.start(nameOf(task)))) {
    skip();
  }
  onTestFinished(async () => {
    const { trace, error } = await session.finish(nameOf(task), resultOf(task), setupMayFollow(task));
    const shown = error ?? task.result?.errors?.[0];
    if (shown && trace) {
      shown.message += `\n\n${trace}`;
    }
    if (error) {
      throw error;
    }
  }, HOOK_TIMEOUT);
}, HOOK_TIMEOUT);

afterAll(async () => {
  const [first] = seen;
  for (const task of first ? testsIn(first.file) : []) {
    if (!seen.has(task)) {
      await session.post("cases/end", { name: nameOf(task), outcome: "skipped" });
    }
  }
  await session.check();
}, HOOK_TIMEOUT);

/**
 * @param {Task} task
 * @returns {string}
 */
function nameOf(task) {
  return `${task.suite && task.suite !== task.file ? nameOf(task.suite) : task.file.name}::${task.name}`;
}

/**
 * @param {Task} task
 * @returns {Task[]}
 */
function testsIn(task) {
  return task.type === "suite" ? task.tasks.flatMap(testsIn) : [task];
}

/**
 * @param {Readonly<import("vitest").RunnerTestCase>} task
 * @returns {import("./session.cjs").Result}
 */
function resultOf({ result, fails, retry }) {
  if (result?.state === "skip") {
    return { outcome: "skipped" };
  }
  const retries = (typeof retry === "object" ? retry.count : retry) ?? 0;
  const hasFailed = (result?.state === "fail") !== Boolean(fails);
  const willRetry = (result?.retryCount ?? 0) < retries;
  return hasFailed ? { outcome: "failed", errors: result?.errors, willRetry } : { outcome: "passed" };
}

/**
 * vitest does not say when a `beforeAll` runs. None can if the next test is sure to be in the same group.
 * @param {Task} task
 */
function setupMayFollow(task) {
  /** @param {Task} group */
  const waiting = (group) => testsIn(group).filter((test) => test.mode === "run" && !seen.has(test));
  const group = task.suite ?? task.file;
  const nearby = waiting(group);
  const isSibling = nearby.length > 0 && nearby.every((test) => (test.suite ?? test.file) === group);
  return !isSibling && waiting(task.file).length > 0;
}
