include: support/ada.yaml
stubs:
  - name: pay
    request: POST https://api.pay.test/v1/payment_intents
    respond: { json: { id: pi_1 } }

tests:
  - name: an idempotency key charges once
    steps:
      - &pay
        request: POST /payments
        headers: { Idempotency-Key: k1 }
        json: { amount: 500 }
        expect: { status: 201, json: { id: 1 } }
      - *pay
      - calls: pay
        expect:
          count: 1
          requests: [{ headers: { Idempotency-Key: k1 }, form: { amount: 500 } }]

  - name: a signed webhook credits once
    steps:
      - *pay
      - let:
          event: '{"data": {"id": "pi_1"}}'
          time: { $now: { format: unix } }
          signature: { $hmac: { key: "${PAY_WEBHOOK_SECRET}", text: "${time}.${event}" } }
      - &confirm
        request: POST /webhooks/pay
        headers: { Pay-Signature: "t=${time},v1=${signature}" }
        body: ${event}
      - *confirm
      - request: GET /me
        expect: { json: { credits: 500 } }

  - name: credits cannot be spent twice
    steps:
      # This fills the app's pool. Otherwise one request can finish while the others wait for a connection.
      - { request: POST /credits/spend, json: { amount: 100 }, concurrently: 8, expect: { status: 402 } }
      - sql: update tenants set credits = 100
      # This widens the gap between each request's read and its write.
      - { fault: postgres, latency: 20ms }
      - request: POST /credits/spend
        json: { amount: 100 }
        concurrently: 8
        expect: { statuses: { 200: 1, 402: 7 } }
