# The app calls api.openai.com through the official SDK. A stub answers in its place.
defaults:
  headers: { Authorization: Bearer ada-key }
stubs:
  - name: model
    llm: { text: The engine weaves algebra. }

tests:
  - name: a summary streams and is saved
    steps:
      - request: POST /notes/1/summary
        expect:
          events:
            - event: delta
            - event: done
              json: { summary: The engine weaves algebra. }
          no_events: [{ event: error }]
      - sql: select summary from notes where id = 1
        expect:
          rows: [{ summary: The engine weaves algebra. }]
      - calls: model
        expect:
          requests:
            - json:
                stream: true
                messages: { $contains: { role: user, content: { $contains: algebraic patterns } } }

  - name: a failing model saves nothing
    stubs:
      - name: overloaded
        request: POST https://api.openai.com/v1/chat/completions
        respond: { status: 503, json: { error: { message: overloaded } } }
    steps:
      - request: POST /notes/1/summary
        expect:
          events: [{ event: error, json: { message: the model is unavailable } }]
          no_events: [{ event: done }]
      - sql: select summary from notes where id = 1
        expect:
          rows: [{ summary: null }]
