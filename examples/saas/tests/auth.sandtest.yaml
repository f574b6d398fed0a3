# Every test starts from seed.sql: Ada and Bob at acme, and Eve at globex.
# The api service has `hosts = ["*.saas.test"]`, so each tenant's subdomain leads to it.
stubs:
  - name: idp
    oidc: { issuer: "${OIDC_ISSUER}", claims: { email: ada@acme.test } }

tests:
  - name: signup sends a welcome mail and starts a 14 day trial
    steps:
      - request: POST /signup
        json: { slug: initech, email: pete@initech.test, password: password1 }
        expect: { status: 201, json: { trial_ends_at: { $type: datetime } } }
      - mail: pete@initech.test
        expect:
          messages: [{ subject: Welcome, links: [https://initech.saas.test/start] }]

  - name: a cookie session works on its own tenant only
    steps:
      - request: POST http://acme.saas.test/login
        json: { email: ada@acme.test, password: password1 }
      - request: GET http://acme.saas.test/me
        expect:
          json: { $exact: { email: ada@acme.test, role: admin, tenant: acme, plan: trial, credits: 0 } }
      - request: GET http://globex.saas.test/me
        expect: { status: 401 }

  - name: an OIDC token is accepted
    steps:
      - let: { token: { $jwt: { issuer: idp, claims: { aud: saas } } } }
      - &me
        request: GET http://acme.saas.test/me
        headers: { Authorization: "Bearer ${token}" }
        expect: { json: { email: ada@acme.test } }

  - name: an expired OIDC token is refused
    steps:
      - let: { token: { $jwt: { issuer: idp, claims: { aud: saas }, expires: -5s } } }
      - { <<: *me, expect: { status: 401, json: { detail: Signature has expired } } }

  - name: the sixth login in a minute is throttled
    steps:
      - &wrong
        request: POST http://acme.saas.test/login
        json: { email: bob@acme.test, password: wrongwrong }
        expect: { status: 401 }
      - *wrong
      - *wrong
      - *wrong
      - *wrong
      - { <<: *wrong, expect: { status: 429 } }

  - name: password reset is accepted
    steps:
      - request: POST http://acme.saas.test/password-reset
        json: { email: ada@acme.test }
        expect: { status: 202 }

  - name: password reset for a stranger sends no mail
    steps:
      - request: POST http://acme.saas.test/password-reset
        json: { email: nobody@acme.test }
        expect: { status: 202 }
      - mail: nobody@acme.test
        expect: { count: 0 }
