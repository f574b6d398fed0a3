tests:
  - name: the mailed link gives a key and works once
    steps:
      - request: POST /signup
        json: { email: alan@example.com }
        expect: { status: 202 }
      - mail: alan@example.com
        expect:
          messages: [{ subject: Confirm your address }]
        capture:
          link: $[0].links[0]
      - request: GET ${link}
        capture: { key: $.api_key }
      - request: GET /notes
        headers: { Authorization: "Bearer ${key}" }
        expect: { json: [] }
      - request: GET ${link}
        expect: { status: 404 }

  - name: a malformed address is refused
    steps:
      - request: POST /signup
        json: { email: alan }
        expect: { status: 422 }
      - sql: select from signups
        expect: { count: 0 }
