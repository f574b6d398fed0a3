export default {
  client: "pg",
  connection: process.env.TASKS_DATABASE_URL,
};
