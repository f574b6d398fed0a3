use serde_json::json;

use super::*;

fn yaml(text: &str) -> String {
    import(text, &|_| None).unwrap().yaml.split_once('\n').unwrap().1.to_owned()
}

#[test]
fn a_collection_keeps_its_requests_and_statuses_and_none_of_its_credentials() {
    let script = |lines| json!([{ "listen": "test", "script": { "exec": lines } }]);
    let collection = json!({
        "variable": [{ "key": "base", "value": "https://api.shop.test/v1" }, { "key": "team", "value": "a" }],
        "auth": { "type": "bearer", "bearer": [{ "key": "token", "value": "s3cret" }] },
        "item": [{ "name": "Users", "item": [
            {
                "name": "Add",
                "event": script(json!(["pm.test('ok', function () {", "pm.response.to.have.status(201);", "});"])),
                "request": {
                    "method": "POST",
                    "url": { "raw": "{{base}}/teams/{{team}}/users?api_key=k3y" },
                    "body": { "mode": "raw", "raw": r#"{"id": "{{$guid}}", "password": "hunter2", "note": "${x}"}"#, "options": { "raw": { "language": "json" } } },
                },
            },
            {
                "name": "Add",
                "event": script(json!(["pm.environment.set('a', 1)"])),
                "request": { "url": { "raw": "{{base}}/users/:id" }, "auth": { "type": "noauth" } },
            },
        ] }],
    });
    let expected = r#"vars:
  team: a
  api_key: fill-in
  password: fill-in
  token: fill-in
  id: fill-in

tests:
  - name: Users / Add
    steps:
      - let: { guid: { $uuid: true } }
      - request: "POST /v1/teams/${team}/users?api_key=${api_key}"
        headers: { Authorization: "Bearer ${token}" }
        json: { id: "${guid}", password: "${password}", note: "$${x}" }
        follow: true
        expect: { status: 201 }

  - name: "Users / Add (2)"
    skip: its test script was not carried over
    steps:
      - request: "GET /v1/users/${id}"
        follow: true
"#;
    assert_eq!(yaml(&collection.to_string()), expected);
}

#[test]
fn an_http_file_gives_a_test_for_each_request() {
    let file = "@host = localhost:3000\r\n\r\n### Log in\r\n# @no-redirect\r\nPOST http://{{host}}/login HTTP/1.1\r\n\
                Content-Type: application/x-www-form-urlencoded\r\n\r\nuser=ada&password=hunter2\r\n\r\n\
                ###\r\n# @no-redirect\r\nhttp://{{host}}/items\r\n  ?page=2\r\n\r\n> {% client.log(1) %}\r\n";
    let expected = r#"vars:
  password: fill-in

tests:
  - name: Log in
    steps:
      - request: POST /login
        headers: { Content-Type: "application/x-www-form-urlencoded" }
        body: "user=ada&password=${password}"

  - name: GET /items?page=2
    skip: its response handler was not carried over
    steps:
      - request: GET /items?page=2
"#;
    assert_eq!(yaml(file), expected);
}

#[test]
fn a_har_file_gives_one_test_of_the_calls_to_the_app() {
    let entry = |url, media, status| {
        let headers = json!([{ "name": "cookie", "value": "sid=1" }, { "name": ":path", "value": "/" }]);
        let response = json!({ "status": status, "content": { "mimeType": media } });
        json!({ "request": { "method": "GET", "url": url, "headers": headers }, "response": response })
    };
    let entries = [
        entry("https://shop.test/me", "application/json", 401),
        entry("https://shop.test/logo.png", "image/png", 200),
        entry("https://ads.test/track", "text/plain", 200),
        entry("https://shop.test/cart", "application/json", 500),
    ];
    let expected = "tests:\n  - name: the recorded visit\n    steps:\n      - request: GET /me\n        \
                    expect: { status: 401 }\n      - request: GET /cart\n";
    let file = json!({ "log": { "entries": entries } }).to_string();
    for status in ["401", "401.0", "\"401\""] {
        assert_eq!(yaml(&file.replace("401", status)), expected);
    }
}

#[test]
fn what_is_no_collection_is_refused() {
    for (text, problem) in
        [("{", "not valid JSON"), ("{}", "neither"), ("hello", "no request"), ("", "no request")]
    {
        assert!(import(text, &|_| None).unwrap_err().message.contains(problem), "{text}");
    }
}
