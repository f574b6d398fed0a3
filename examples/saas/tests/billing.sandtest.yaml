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
          requests: [{ headers: { Idempotency-Key: k1 }, body: { $contains: amount=500& } }]

  - name: a signed webhook credits once
    skip: "to write: pay, then POST /webhooks/pay twice with a Pay-Signature HMAC; credits are 500"
    steps: [{ request: GET /healthz }]

  - name: credits cannot be spent twice
    skip: "to write: 8 POST /credits/spend at once; one gets 200 and seven 402"
    steps: [{ request: GET /healthz }]
