"use strict";

/** A runner may load this module again for each file, so the session is kept on the global object. */
function session() {
  /** @type {import("./session.cjs").Session | undefined} */
  const open = Reflect.get(globalThis, Symbol.for("sandtest.session"));
  if (!open) {
    throw new Error("sandtest is not set up: add its line to the test runner's configuration");
  }
  return open;
}

/** @type {import("./index.d.cts").Sandtest} */
exports.sandtest = {
  async stub(stub) {
    await session().post("stubs", { stubs: [stub] });
  },

  async step(step) {
    const { passed, report, observed, captured } = await session().post("steps", { step });
    if (!passed) {
      throw new Error(report);
    }
    return copy({ observed, captured });
  },

  async calls(stub) {
    /** @type {import("./index.d.cts").Call[]} */
    const calls = copy((await session().get("calls")).calls);
    return calls.filter((call) => stub === undefined || call.stub === stub);
  },

  mail: async () => copy((await session().get("mail")).messages),

  trace: async () => copy((await session().get("trace")).trace),

  async reset() {
    await session().post("reset");
  },
};

/**
 * jest's strict comparisons tell its own objects from those that were made outside its sandbox.
 * @template T
 * @param {T} value
 * @returns {T}
 */
function copy(value) {
  return JSON.parse(JSON.stringify(value));
}
