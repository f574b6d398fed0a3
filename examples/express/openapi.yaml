openapi: 3.1.0
info: { title: Tasks, version: "1" }
paths:
  /tasks:
    get:
      responses:
        "200":
          description: Every task, oldest first
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Task" } }
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Task" }
      responses:
        "201": { $ref: "#/components/responses/Task" }
        "400": { description: There is no title }
  /tasks/{id}/done:
    post:
      parameters:
        - { name: id, in: path, required: true, schema: { type: integer } }
      responses:
        "200": { $ref: "#/components/responses/Task" }
        "404": { description: There is no such task }
components:
  responses:
    Task:
      description: The task as it is now
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Task" }
  schemas:
    Task:
      type: object
      required: [id, title, done]
      properties:
        id: { type: integer, readOnly: true }
        title: { type: string, minLength: 1, examples: [Feed the cat] }
        done: { type: boolean, readOnly: true }
