"use strict";

// On the host, leads the calls of child processes through the stack's proxy. The variables stay out of `process.env`,
// since a proxy would change what this process's HTTP mocks see.

const childProcess = require("node:child_process");
const { mkdtempSync, rmSync, writeFileSync } = require("node:fs");
const { tmpdir } = require("node:os");
const { join } = require("node:path");
const { rootCertificates } = require("node:tls");

const PROXIES = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const EXCEPTIONS = ["no_proxy", "NO_PROXY"];
const BUNDLES = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "NODE_EXTRA_CA_CERTS"];
// A runner may load this file anew for each test file, while Node's own modules stay patched.
const CURRENT = Symbol.for("sandtest.children");

/**
 * A later call replaces the proxy.
 * @param {string} proxy
 * @param {string} certificate
 */
exports.proxyChildren = function (proxy, certificate) {
  if (!Reflect.has(childProcess, CURRENT)) {
    patchSpawning();
  }
  Reflect.set(childProcess, CURRENT, { proxy, certificate });
};

/** @returns {Record<string, string>} */
function variables() {
  /** @type {{ proxy: string, certificate: string, bundle?: string }} */
  const current = Reflect.get(childProcess, CURRENT);
  current.bundle ??= writeBundle(current.certificate);
  /** @type {(names: string[], value: string) => string[][]} */
  const all = (names, value) => names.map((name) => [name, value]);
  const pairs = [all(PROXIES, current.proxy), all(EXCEPTIONS, "localhost,127.0.0.1,::1"), all(BUNDLES, current.bundle)];
  return { ...Object.fromEntries(pairs.flat()), NODE_USE_ENV_PROXY: "1" };
}

/** @param {string} certificate */
function writeBundle(certificate) {
  const folder = mkdtempSync(join(tmpdir(), "sandtest-"));
  process.once("exit", () => rmSync(folder, { recursive: true, force: true }));
  writeFileSync(join(folder, "roots.pem"), [certificate, ...rootCertificates].join("\n"));
  return join(folder, "roots.pem");
}

function patchSpawning() {
  // Every way of starting a process ends in one of these two. A test file may have taken `execSync` and its like from
  // their module already, so it would be too late to replace those.
  for (const owner of [childProcess.ChildProcess.prototype, Reflect.get(process, "binding")("spawn_sync")]) {
    const { spawn } = owner;
    owner.spawn = function (/** @type {{ envPairs?: string[] }} */ options) {
      const own = variables();
      const others = (options.envPairs ?? []).filter((pair) => !Object.hasOwn(own, pair.slice(0, pair.indexOf("="))));
      return spawn.call(this, { ...options, envPairs: [...others, ...Object.entries(own).map((pair) => pair.join("="))] });
    };
  }
}
