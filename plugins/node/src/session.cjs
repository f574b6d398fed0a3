"use strict";

// These are taken before a library such as nock can replace them.
const { Agent, request } = require("node:http");
const { json } = require("node:stream/consumers");
const { proxyChildren } = require("./children.cjs");
const { redirectOutbound } = require("./outbound.cjs");
const { findServer, firstLine } = require("./server.cjs");

/** The oldest version of the control API that this package works with. */
const API_VERSION = 2;

/** How long a hook may take. The first start of a stack installs the project. */
exports.HOOK_TIMEOUT = 30 * 60_000;

/**
 * @typedef {object} Result What the runner says of a case.
 * @property {"passed" | "failed" | "skipped"} outcome
 * @property {readonly { message?: string, stack?: string }[]} [errors]
 * @property {string} [reason] Why it was skipped.
 * @property {boolean} [willRetry] Whether the runner tries again if it has failed.
 */

/** This process's own stack. It ends when the session is closed, or the process ends. */
class Session {
  #agent = new Agent({ keepAlive: true });
  #url;
  #token;
  /** @type {import("node:http").IncomingMessage | undefined} */
  #lifeline;
  /** Resolves once the last case to start has ended. Concurrent cases would reset each other's stack. */
  #turn = Promise.resolve();
  #endTurn = () => {};

  /** @param {import("./server.cjs").Server} server */
  constructor({ url, token }) {
    this.#url = url;
    this.#token = token;
  }

  /**
   * Opens a session, sets its variables, and makes it the one that `sandtest` uses.
   * @param {string} folder A folder in the project.
   * @param {{ process: { env: NodeJS.ProcessEnv } }} scope The global object of the tests.
   */
  static async open(folder, scope = globalThis) {
    const session = new Session(await findServer(folder));
    session.#lifeline = await session.#send("POST", "sessions", { version: API_VERSION, pid: process.pid });
    const { token, variables, certificate, proxy } = JSON.parse(await firstLine(session.#lifeline));
    session.#lifeline.socket.unref();
    session.#token = token;
    Object.assign(scope.process.env, variables);
    if (certificate) {
      redirectOutbound(async (host, port) => (await session.post("ports", { host, port })).port, certificate);
    }
    if (proxy) {
      proxyChildren(proxy, certificate);
    }
    Reflect.set(scope, Symbol.for("sandtest.session"), session);
    return session;
  }

  close() {
    this.#agent.destroy();
  }

  /**
   * @param {string} path
   * @returns {Promise<any>}
   */
  async get(path) {
    return json(await this.#send("GET", path));
  }

  /**
   * @param {string} path
   * @param {object} body
   * @returns {Promise<any>}
   */
  async post(path, body = {}) {
    return json(await this.#send("POST", path, body));
  }

  /**
   * Returns whether the case is to run. If it is, `finish` must follow.
   * @param {string} name
   */
  async start(name) {
    const earlier = this.#turn;
    let endTurn = () => {};
    this.#turn = new Promise((resolve) => (endTurn = resolve));
    await earlier;
    let run = false;
    try {
      ({ run } = await this.post("cases/start", { name }));
      this.#endTurn = endTurn;
      return run;
    } finally {
      if (!run) endTurn();
    }
  }

  /**
   * Reports a case. Returns its trace if it has failed, and an error if it must fail though the runner passed it.
   * @param {string} name
   * @param {Result} result
   * @param {boolean} setupMayFollow Whether a `beforeAll` or `afterAll` may come before the next case.
   * @returns {Promise<{ trace: string, error?: Error }>}
   */
  async finish(name, { outcome, errors = [], reason, willRetry }, setupMayFollow) {
    try {
      const { problems, report } = await this.post("cases/check", { failed: outcome === "failed" });
      const message = errors[0]?.message ?? reason;
      const details = errors.map((error) => error.stack ?? error.message).join("\n\n");
      const isRetried = willRetry && outcome === "failed";
      const result = isRetried ? { outcome: "skipped", message: "failed, and runs again" } : { outcome, message, details };
      await this.post("cases/end", { name, ...result });
      if (setupMayFollow) {
        await this.post("setup");
      }
      const trace = report.trim() && `What the stack did:\n\n${report.trim()}`;
      return { trace, error: problems.length ? new Error(problems.join("\n")) : undefined };
    } finally {
      this.#endTurn();
    }
  }

  /** Throws if something has gone wrong outside the cases, such as a crash in an `afterAll`. */
  async check() {
    const { problems } = await this.post("check");
    if (problems.length) {
      throw new Error(problems.join("\n"));
    }
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   * @returns {Promise<import("node:http").IncomingMessage>}
   */
  async #send(method, path, body) {
    const options = { method, agent: this.#agent, headers: { authorization: `Bearer ${this.#token}` } };
    // A test's name or message may hold half of a surrogate pair, which is not valid JSON text.
    const text = JSON.stringify(body, (_, value) => (typeof value === "string" ? Buffer.from(value).toString() : value));
    /** @type {import("node:http").IncomingMessage} */
    const response = await new Promise((resolve, reject) => {
      request(`${this.#url}/v1/${path}`, options, resolve)
        .on("error", (error) => reject(new Error(`sandtest: cannot reach its server: ${error.message}`)))
        .end(text);
    });
    if (response.statusCode !== 200) {
      throw new Error(`sandtest: ${/** @type {{ error: string }} */ (await json(response)).error}`);
    }
    return response;
  }
}

exports.Session = Session;
