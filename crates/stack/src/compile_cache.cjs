// sandtest keeps Node's compile cache between starts. A service's NODE_OPTIONS loads this file.
// Node checks each entry against a hash of its source.
const node = require("module");

// Coverage is less exact for cached code. Node before 22.10 cannot write the cache without exiting.
if (node.flushCompileCache && !process.env.NODE_V8_COVERAGE) {
  node.enableCompileCache(`${__dirname}/node`);
  // Node writes the cache as it exits, and a service is killed.
  const flush = () => node.flushCompileCache();
  require("diagnostics_channel").subscribe("tracing:net.server.listen:asyncEnd", flush);
  setTimeout(flush, 1000).unref();
}
