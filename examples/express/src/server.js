// A small JSON API: list tasks, add one, and tick it off. openapi.yaml describes it.

import express from "express";
import knex from "knex";

import settings from "../knexfile.js";

const db = knex(settings);
const app = express();
app.use(express.json());

app.get("/health", async (request, response) => {
  await db.raw("select 1");
  response.json({ status: "ok" });
});

app.get("/tasks", async (request, response) => {
  response.json(await db("tasks").orderBy("id"));
});

app.post("/tasks", async (request, response) => {
  const title = request.body?.title;
  if (typeof title !== "string" || title === "") {
    return response.status(400).json({ error: "send a title" });
  }
  const [task] = await db("tasks").insert({ title }).returning("*");
  response.status(201).json(task);
});

app.post("/tasks/:id/done", async (request, response) => {
  const id = /^\d{1,9}$/.test(request.params.id) ? request.params.id : 0;
  const [task] = await db("tasks").where({ id }).update({ done: true }).returning("*");
  if (!task) return response.status(404).json({ error: "no such task" });
  response.json(task);
});

app.listen(process.env.PORT ?? 3000);
