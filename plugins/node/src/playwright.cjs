"use strict";

// Playwright's `test` and `expect`, with a fresh stack for each test.

const { X509Certificate, createHash } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { test: base, expect } = require("@playwright/test");
const { sandtest } = require("./index.cjs");
const { HOOK_TIMEOUT, Session } = require("./session.cjs");

/** @type {Parameters<typeof base.extend<{ sandtest: typeof sandtest }, { sandtestSession: Session }>>[0]} */
const fixtures = {
  sandtestSession: [
    // oxlint-disable-next-line no-empty-pattern -- Playwright reads a fixture's dependencies from this pattern.
    async ({}, use) => {
      const session = await Session.open(process.cwd());
      await use(session);
      await session.check().finally(() => session.close());
    },
    { scope: "worker", auto: true, timeout: HOOK_TIMEOUT },
  ],

  sandtest: [
    async ({ sandtestSession: session }, use, info) => {
      const name = info.titlePath.join("::");
      info.skip(!(await session.start(name)));
      await use(sandtest);
      const outcome = info.status === "skipped" ? "skipped" : info.status === info.expectedStatus ? "passed" : "failed";
      const willRetry = info.retry < info.project.retries;
      const { trace, error } = await session.finish(name, { outcome, errors: info.errors, willRetry }, true);
      if (trace) {
        await info.attach("sandtest", { body: trace, contentType: "text/plain" });
      }
      if (error) {
        throw error;
      }
    },
    { auto: true, timeout: HOOK_TIMEOUT },
  ],

  baseURL: ({ baseURL }, use) => use(baseURL ?? process.env.APP_URL),

  launchOptions: [
    ({ launchOptions, browserName }, use) => {
      const trust = browserName === "chromium" ? trustArguments() : [];
      return use({ ...launchOptions, args: [...(launchOptions.args ?? []), ...trust] });
    },
    { scope: "worker" },
  ],
};

/** Playwright's headless shell reads no policies, so it is told the key of the stubs' certificate authority. */
function trustArguments() {
  const file = process.env.NODE_EXTRA_CA_CERTS;
  if (!file?.startsWith("/run/sandtest/")) {
    return [];
  }
  const key = new X509Certificate(readFileSync(file)).publicKey.export({ type: "spki", format: "der" });
  return [`--ignore-certificate-errors-spki-list=${createHash("sha256").update(key).digest("base64")}`];
}

exports.expect = expect;
exports.test = base.extend(fixtures);
