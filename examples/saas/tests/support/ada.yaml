# A file that includes this one sends its requests to the tenant acme, logged in as its admin Ada.
defaults:
  headers: { Host: acme.saas.test }
flows:
  login:
    params: [email]
    steps:
      - request: POST /login
        json: { email: "${email}", password: password1 }
setup:
  - { use: login, with: { email: ada@acme.test } }
