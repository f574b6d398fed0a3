# Every test starts from seed.sql: Ada with one note, and Grace with none.
defaults:
  headers: { Authorization: Bearer ada-key }

tests:
  - name: a request without a key is refused
    steps:
      - request: GET /notes
        headers: { Authorization: null }
        expect:
          status: 401
          headers: { WWW-Authenticate: Bearer }

  - name: a note is saved and read back
    steps:
      - request: POST /notes
        json: { title: Grüße, body: From Berlin }
        expect:
          status: 201
          json: { id: 2, summary: null, created_at: { $type: datetime } }
        capture: { id: $.id }
      - request: GET /notes/${id}
        expect:
          json: { title: Grüße, body: From Berlin }
      - sql: select title from notes where id = $1
        params: ["${id}"]
        expect:
          rows: [{ title: Grüße }]

  - name: an empty title is refused
    steps:
      - request: POST /notes
        json: { title: "" }
        expect:
          status: 422
          json: { detail: [{ loc: [body, title], type: string_too_short }] }
      - sql: select from notes
        expect: { count: 1 }

  - name: a deleted note is gone
    steps:
      - request: DELETE /notes/1
        expect: { status: 204 }
      - request: GET /notes
        expect: { json: [] }

  - name: one user cannot read the notes of another
    steps:
      - request: GET /notes/1
        expect:
          json: { title: Engine }
      - request: GET /notes/1
        headers: { Authorization: Bearer grace-key }
        expect: { status: 404 }

  - name: the feed announces a new note
    steps:
      - request: GET /notes/feed
        open: feed
        expect:
          events: [{ event: listening }]
      - request: POST /notes
        json: { title: Fresh }
      - stream: feed
        expect:
          events: [{ event: created, json: { title: Fresh } }]
