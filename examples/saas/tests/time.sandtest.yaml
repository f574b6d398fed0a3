include: support/ada.yaml

tests:
  - name: the trial ends after 14 days
    steps:
      - clock: +15d
      # Her session has expired too.
      - { request: GET /me, expect: { status: 401 } }
      - { use: login, with: { email: ada@acme.test } }
      - request: POST /projects
        json: { name: Late }
        expect: { status: 402, json: { detail: trial over } }

  - name: the API survives a Valkey stall
    steps:
      - { fault: valkey, hang: true }
      - { request: GET /me, expect: { status: 503 } }
      - heal: valkey
      - request: GET /me

  - name: the API survives lost Postgres connections
    steps:
      - { fault: postgres, reset: true }
      - request: GET /me

  - name: mail that was queued while the worker was dead is sent later
    steps:
      - { fault: worker, kill: true }
      - request: POST /password-reset
        json: { email: ada@acme.test }
      - { mail: ada@acme.test, expect: { count: 0 } }
      - heal: worker
      - { mail: ada@acme.test, expect: { count: 1 } }
