"use strict";

// For jest's `testEnvironment`.

const { relative } = require("node:path");
const { TestEnvironment } = require("jest-environment-node");
const { Session } = require("./session.cjs");

/** @typedef {import("@jest/types").Circus.TestEntry} Test */

module.exports = class SandtestEnvironment extends TestEnvironment {
  #root;
  #file;
  /** @type {Session | undefined} */
  #session;
  /** @type {Set<Test>} */
  #running = new Set();

  /** @param {ConstructorParameters<typeof TestEnvironment>} parameters */
  constructor(...[config, context]) {
    super(config, context);
    this.#root = config.projectConfig.rootDir;
    this.#file = relative(this.#root, context.testPath);
  }

  async setup() {
    await super.setup();
    this.#session = await Session.open(this.#root, this.global);
  }

  async teardown() {
    this.#session?.close();
    await super.teardown();
  }

  /**
   * @param {import("@jest/types").Circus.Event} event
   * @param {import("@jest/types").Circus.State} state
   */
  async handleTestEvent(event, state) {
    if (event.name === "hook_start") {
      // Nothing follows the `afterAll` of a whole file.
      const { type, parent } = event.hook;
      if (type === "beforeAll" || (type === "afterAll" && parent.parent)) {
        await this.#session?.post("setup");
      }
    } else if (event.name === "test_start") {
      if (await this.#session?.start(this.#nameOf(event.test))) {
        this.#running.add(event.test);
      } else {
        event.test.mode = "skip";
      }
    } else if (event.name === "test_done" || event.name === "test_skip" || event.name === "test_todo") {
      await this.#finish(event.test, event.name === "test_done");
    } else if (event.name === "run_finish") {
      await this.#session?.check().catch((error) => state.unhandledErrors.push(error));
    }
  }

  /**
   * @param {Test} test
   * @param {boolean} hasRun
   */
  async #finish(test, hasRun) {
    if (!this.#session || !this.#running.delete(test)) {
      return;
    }
    // jest pairs an error with the place where the test was defined.
    const errors = test.errors.map((error) => (Array.isArray(error) ? error[0] : error));
    const described = errors.map((error) => (error?.message ? error : { message: String(error) }));
    const willRetry = test.invocations <= (Number(Reflect.get(this.global, Symbol.for("RETRY_TIMES"))) || 0);
    const outcome = !hasRun ? "skipped" : errors.length ? "failed" : "passed";
    const { trace, error } = await this.#session.finish(this.#nameOf(test), { outcome, errors: described, willRetry }, false);
    for (const message of [error?.message, trace].filter(Boolean)) {
      test.errors.push(Object.assign(new Error(message), { stack: message }));
    }
  }

  /**
   * @param {Test | import("@jest/types").Circus.DescribeBlock} entry
   * @returns {string}
   */
  #nameOf(entry) {
    return entry.parent ? `${this.#nameOf(entry.parent)}::${entry.name}` : this.#file;
  }
};
