include: support/ada.yaml

tests:
  - name: a created project is listed
    steps:
      - request: POST /projects
        json: { name: Apollo }
      - request: GET /projects
        expect: { json: [{ name: Apollo, owner: ada@acme.test }] }

  - name: a new tenant has no projects
    steps:
      - request: GET /projects
        expect: { json: [] }

  - name: a member cannot delete an admin's project
    steps:
      - request: POST /projects
        json: { name: Apollo }
        capture: { id: $.id }
      - { use: login, with: { email: bob@acme.test }, as: bob }
      - request: DELETE /projects/${id}
        as: bob
        expect: { status: 403 }
      - request: DELETE /projects/${id}
        expect: { status: 204 }

  - name: another tenant's project is invisible
    steps:
      - sql: insert into projects (tenant_id, owner_id, name) values (2, 3, 'Secret') returning id
        capture: { id: "$[0].id" }
      - request: DELETE /projects/${id}
        expect: { status: 404 }

  - name: an expired trial cannot create
    steps:
      - sql: update tenants set trial_ends_at = now() - interval '1 second'
      - request: POST /projects
        json: { name: Late }
        expect: { status: 402 }

  - name: CSV export
    steps:
      - sql: insert into projects (tenant_id, owner_id, name) values (1, 1, 'A, B'), (1, 2, 'C')
      - request: GET /export.csv
        expect:
          body: "id,name,owner\r\n1,\"A, B\",ada@acme.test\r\n2,C,bob@acme.test\r\n"
          queries: { $lte: 3 }

  - name: a project is summarised and embedded
    stubs:
      - { name: chat, llm: { text: To the moon } }
      - name: embed
        request: POST https://llm.vendor.test/v1/embeddings
        respond:
          json: { object: list, model: e, data: [{ object: embedding, index: 0, embedding: [0.1, 0.2, 0.3] }] }
    steps:
      - request: POST /projects
        json: { name: Apollo }
      - request: POST /projects/1/summary
        expect: { json: { summary: To the moon, dimensions: 3 } }
      - calls: embed
        expect: { requests: [{ json: { input: To the moon } }] }

  - name: GraphQL lists projects
    steps:
      - request: POST /projects
        json: { name: Apollo }
      - request: POST /graphql
        graphql: { query: "{ projects { name } }" }
        expect: { json: { data: { projects: [{ name: Apollo }] } } }

  - name: a new project reaches the WebSocket feed
    steps:
      - { websocket: /feed/acme, open: feed }
      - request: POST /projects
        json: { name: Apollo }
      - stream: feed
        expect: { events: [{ json: { event: project.created, name: Apollo } }] }

  - name: gRPC tells the plan
    steps:
      - grpc: saas.Billing/Plan
        service: rpc
        proto: ../saas/rpc.proto
        json: { tenant: acme }
        expect: { json: { plan: trial } }

  - name: the list is fresh after a create
    steps:
      - request: GET /projects
      - valkey: [EXISTS, "projects:1"]
        expect: { json: 1 }
      - request: POST /projects
        json: { name: Apollo }
      - request: GET /projects
        expect: { json: [{ name: Apollo }] }
