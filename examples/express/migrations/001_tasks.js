export const up = (knex) =>
  knex.schema.createTable("tasks", (table) => {
    table.increments("id");
    table.text("title").notNullable();
    table.boolean("done").notNullable().defaultTo(false);
  });

export const down = (knex) => knex.schema.dropTable("tasks");
