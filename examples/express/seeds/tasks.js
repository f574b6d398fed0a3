export const seed = (knex) => knex("tasks").insert({ title: "Water the plants" });
