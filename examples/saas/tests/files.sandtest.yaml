include: support/ada.yaml

tests:
  - name: a presigned upload is listed
    steps:
      - request: POST /files
        json: { name: a.txt }
        capture: { url: $.url }
      - request: PUT ${url}
        headers: { Host: null }
        body: hello
      - s3: uploads/1/a.txt
        expect: { body: hello }
      - request: GET /files
        expect: { json: [a.txt] }

  - name: a new tenant has no files
    steps:
      - request: GET /files
        expect: { json: [] }
