"use strict";

// On the host, leads this process's outbound connections through its stack. An app that the tests import then meets
// the same stubs and refusals as it would in a sandbox.

const { Socket } = require("node:net");
const { hostname } = require("node:os");
const tls = require("node:tls");

/** @typedef {(host: string, port: number) => Promise<number>} PortFor */

const LOCAL = /^((.+\.)?localhost|(::ffff:)?127(\.\d+){3}|0\.0\.0\.0|::1?)$/i;
// A runner may load this file anew for each test file, while Node's own modules stay patched.
const CURRENT = Symbol.for("sandtest.outbound");

/**
 * A later call replaces `portFor`.
 * @param {PortFor} portFor
 * @param {string} certificate
 */
exports.redirectOutbound = function (portFor, certificate) {
  if (!Reflect.has(Socket, CURRENT)) {
    patchConnect();
    patchTrust();
  }
  Reflect.set(Socket, CURRENT, { portFor, certificate });
};

/** @returns {{ portFor: PortFor, certificate: string }} */
const current = () => Reflect.get(Socket, CURRENT);

function patchConnect() {
  const { connect } = Socket.prototype;
  /** @param {any[]} args */
  Socket.prototype.connect = function (...args) {
    // `net.connect` passes its arguments on as one array.
    const given = Array.isArray(args[0]) ? args[0] : args;
    const options = typeof given[0] === "object" ? given[0] : { port: given[0], host: given[1] };
    const { host, port, path } = options;
    if (path || typeof host !== "string" || !host || LOCAL.test(host) || host === hostname()) {
      return Reflect.apply(connect, this, args);
    }
    // Node holds back what is written to a socket in this state.
    Reflect.set(this, "connecting", true);
    const listener = given.find((it) => typeof it === "function");
    current()
      .portFor(host, Number(port))
      .then((port) => this.destroyed || Reflect.apply(connect, this, [{ ...options, host: "127.0.0.1", port }, listener]))
      .catch((error) => this.destroy(error));
    return this;
  };
}

function patchTrust() {
  const { createSecureContext } = tls;
  tls.createSecureContext = (options) => {
    const secure = createSecureContext(options);
    if (!options?.ca) {
      secure.context.addCACert(current().certificate);
    }
    return secure;
  };
}
