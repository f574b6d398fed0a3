include: support/ada.yaml

tests:
  - name: the trial ends after 14 days
    skip: "to write: 15 days later, POST /projects gives 402"
    steps: [{ request: GET /healthz }]

  - name: the API survives a Valkey stall and lost Postgres connections
    skip: "to write: GET /me fails during each outage, and works after it"
    steps: [{ request: GET /healthz }]
