# A file that includes this one sends its requests to the tenant acme, logged in as its admin Ada.
defaults:
  headers: { Host: acme.saas.test }
setup:
  - request: POST /login
    json: { email: ada@acme.test, password: password1 }
    capture: { ada: { cookie: sid } }
