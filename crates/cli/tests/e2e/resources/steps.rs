//! The steps `valkey`, `mongodb` and `s3`.

use super::{project, run_steps};

#[test]
fn a_valkey_step_gives_its_reply_as_json_and_keeps_text_as_text() {
    let project = project("[valkey]", &[]);
    let steps = r#"
        valkey: [GET, a], expect: { json: null }
        valkey: [HSET, h, "a b", "x\r\nFLUSHALL", n, 1], expect: { json: 2 }
        valkey: [HGETALL, h], expect: { json: { $exact: { "a b": "x\r\nFLUSHALL", n: "1" } } }, capture: { n: $.n }
        valkey: [RPUSH, "list:${n}", "007"], database: 3
        valkey: [LRANGE, "list:1", 0, -1], database: 3, expect: { json: ["007"] }
        valkey: [EXISTS, "list:1"], expect: { json: 0 }
        valkey: [GET, h], expect: { error: WRONGTYPE }"#;
    run_steps(&project, steps).succeeds();
    for (step, problem) in [
        ("valkey: [PING], expect: { json: null }", "Reply:\n  \"PONG\""),
        ("valkey: [PING], expect: { error: ERR }", "expected an error"),
        ("valkey: [NOPE]", "Valkey refused it with error \"ERR\": unknown command"),
        ("valkey: [BLPOP, a, 0], timeout: 50ms", "no reply came in 50ms"),
    ] {
        run_steps(&project, step).exits(1).says(problem);
    }
    run_steps(&project, "valkey: GET a").exits(2).says("a list such as `[GET, key]`");
    run_steps(&project, "s3: a/b").exits(2).says("add a `[s3]` table");
}

#[test]
fn a_mongodb_step_reads_a_whole_cursor_as_plain_json() {
    let project = project("[mongodb]", &[]);
    let steps = r#"
        mongodb: { insert: users, documents: [{ name: Ada, at: { $date: "2020-01-02T03:04:05Z" } }, { n: 1.5 }, { n: 2 }] }, expect: { count: 3 }
        mongodb: { find: users, batchSize: 1 }, expect: { rows: [{ at: "2020-01-02T03:04:05Z" }, { n: 1.5 }, { n: 2 }] }, capture: { id: "$[0]._id" }
        mongodb: { find: users, filter: { _id: { $oid: "${id}" } } }, expect: { rows: [{ name: Ada }] }
        mongodb: { count: users, query: { n: { $gt: 1.5 } } }, expect: { count: 1 }
        mongodb: { insert: users, documents: [{ _id: { $oid: "${id}" } }] }, expect: { error: 11000 }
        mongodb: { find: users }, database: other, expect: { rows: [] }
        mongodb: { hello: 1 }, expect: { json: { isWritablePrimary: true } }"#;
    run_steps(&project, steps).succeeds();
    for (step, problem) in [
        (
            "mongodb: { find: users, filter: { $no: 1 } }",
            "MongoDB refused it with error 2: unknown top level",
        ),
        ("mongodb: { ping: 1 }, expect: { rows: [] }", "this command returns no documents"),
        ("mongodb: { find: users, filter: { _id: { $oid: x } } }", "not valid extended JSON"),
    ] {
        run_steps(&project, step).exits(1).says(problem);
    }
}

#[test]
fn an_s3_step_writes_reads_and_lists() {
    let project = project("s3.buckets = ['uploads']", &[("tests/a.txt", "from a file")]);
    let steps = r#"
        s3: "uploads/1/a+b &é?.json", json: { n: 1 }
        s3: uploads/2/a.txt, file: a.txt
        s3: "uploads/1/a+b &é?.json", expect: { json: { n: 1 }, headers: { content-type: application/json } }
        s3: uploads/1/, expect: { rows: [{ key: "1/a+b &é?.json", size: 7 }] }
        s3: uploads, expect: { count: 2 }, capture: { key: "$[1].key" }
        s3: "uploads/${key}", expect: { body: from a file }
        s3: uploads/3, expect: { status: 404 }"#;
    run_steps(&project, steps).succeeds();
    run_steps(&project, "s3: uploads/3").exits(1).says("expected 2xx, got 404");
    run_steps(&project, "s3: other/, expect: { count: 0 }").exits(1).says("bucket does not exist");
    run_steps(&project, "s3: uploads/a/../b").exits(2).says("no empty part");
    run_steps(&project, "s3: uploads/, body: x").exits(2).says("`body` is for one object");
}
