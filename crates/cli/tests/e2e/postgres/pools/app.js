// As app.py, with node-postgres. Without `pool.on("error")`, a dropped connection ends the process.
const assert = require("node:assert");
const { createServer } = require("node:http");
const { setTimeout } = require("node:timers/promises");
const { Pool } = require("pg");

const pool = new Pool({ max: 2, idleTimeoutMillis: 0 });
const query = async (name, text, mood) => (await pool.query({ name, text, values: [mood] })).rows[0];
const backends = new Set();
let polls = 0;

createServer(async (_, response) => {
  const note = await query("add", "insert into notes (mood) values ($1) returning id, pg_backend_pid() pid", "glad");
  backends.add(note.pid);
  response.end(JSON.stringify({ id: note.id, backends: backends.size, polls }));
}).listen(process.env.PORT);

(async () => {
  for (; ; polls++) {
    assert.equal((await query("count", "select count(*) from notes where mood = $1", "sad")).count, 2);
    await setTimeout(5);
  }
})();
