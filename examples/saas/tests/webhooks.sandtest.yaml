include: support/ada.yaml

tests:
  - name: a webhook is signed and retried
    stubs:
      - name: customer
        request: POST https://hooks.customer.test/in
        respond: [{ status: 500 }, { status: 200 }]
    steps:
      - request: PUT /webhook
        json: { url: https://hooks.customer.test/in }
      - request: POST /projects
        json: { name: Apollo }
      - calls: customer
        timeout: 10s
        expect:
          count: 2
          requests:
            $contains:
              json: { data: { name: Apollo } }
              headers: { X-Signature: { $len: 64 } }
      - sql: select status from deliveries
        within: 5s
        expect: { rows: [{ status: "200" }] }

  - name: a webhook to our own loopback is refused
    steps:
      - request: PUT /webhook
        json: { url: "https://localhost:8080/healthz" }
        expect: { status: 422 }
