// Records sales in Postgres, counts them in Valkey and in memory, and exports and refunds them.

import ExcelJS from "exceljs";
import express from "express";
import PDFDocument from "pdfkit";
import pg from "pg";
import { createClient } from "redis";
import Stripe from "stripe";
import { z } from "zod";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, idleTimeoutMillis: 0 });
await pool.query("create table if not exists sales (id serial primary key, cents int not null)");
const valkey = await createClient({ url: process.env.REDIS_URL }).connect();
const stripe = new Stripe("made-up");
const Cents = z.coerce.number().int().positive();
let served = 0;

const app = express();
app.get("/healthz", (_, response) => response.end());

app.post("/sales/:cents", async (request, response) => {
  const cents = Cents.parse(request.params.cents);
  const { rows } = await pool.query("insert into sales (cents) values ($1) returning id", [cents]);
  response.json({ id: rows[0].id, counted: await valkey.incr("sales"), served: ++served });
});

app.post("/refunds/:charge", async (request, response) => {
  response.json(await stripe.refunds.create({ charge: request.params.charge }));
});

app.get("/sales.xlsx", async (_, response) => {
  const { rows } = await pool.query({ text: "select id, cents from sales", rowMode: "array" });
  const book = new ExcelJS.Workbook();
  book.addWorksheet("Sales").addRows(rows);
  response.type("xlsx").send(await book.xlsx.writeBuffer());
});

app.get("/total.pdf", async (_, response) => {
  const { rows } = await pool.query("select coalesce(sum(cents), 0) as total from sales");
  const page = new PDFDocument();
  page.pipe(response.type("pdf"));
  page.text(`${rows[0].total} cents`).end();
});

app.listen(process.env.PORT);
