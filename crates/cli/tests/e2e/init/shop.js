// An app that needs several things which nothing in its project names.
const express = require("express");
const net = require("node:net");
const { Pool } = require("pg");
const settings = require("./settings.json");

process.loadEnvFile(".env");

function setting(name) {
  if (!process.env[name]) throw new Error(`${name} is not set`);
  return process.env[name];
}

if (!/^[0-9a-f]{48}$/.test(setting("SHOP_KEY"))) throw new Error("SHOP_KEY must be 48 hex digits");

const pool = new Pool();
const api = express.Router();
const loggedIn = (request, response, next) =>
  request.get("authorization") === "Bearer a-token" ? next() : response.sendStatus(401);

api.get("/stock", async (_, response) => response.json((await pool.query("select count(*) from items")).rows));
api.post("/register", async ({ body }, response) => {
  if (!body.name) return response.sendStatus(400);
  await pool.query("insert into users values ($1)", [body.email]);
  response.status(201).json({});
});
api.post("/login", async ({ body }, response) => {
  const { rowCount } = await pool.query("select from users where email = $1", [body.email]);
  response.status(rowCount ? 200 : 401).json({ session: { accessToken: "a-token" } });
});
api.post("/items", loggedIn, async ({ body }, response) =>
  response.status(201).json((await pool.query("insert into items (name) values ($1) returning *", [body.name])).rows[0]),
);
api.get("/items/:id", loggedIn, async ({ params }, response) =>
  response.json({ item: (await pool.query("select * from items where id = $1", [params.id])).rows[0] }),
);

net.connect(6379, "127.0.0.1", () => express().use(express.json()).use("/api/v1", api).listen(settings.port));
