//! The schema of a test file.

use serde_json::{Value, json};

use super::{
    Key, any_of, document, duration, keyword, list, map, named, of_type, one_of_words, one_or_more, reset,
    string, table, text,
};

/// The schema of a test file.
pub fn tests() -> Value {
    let defaults = table(
        &[],
        [
            ("headers", "Headers for every request", named("headers")),
            ("timeout", "How long one step may take", duration()),
            ("service", "Where a request with only a path goes", string()),
        ],
    );
    let test = table(
        &["name", "steps"],
        [
            ("name", "What it shows; unique in the file", text()),
            (
                "steps",
                "They run in order, up to the first that fails",
                json!({ "type": "array", "items": named("step"), "minItems": 1 }),
            ),
            ("stubs", "Stubs that win over the file's", list(named("stub"))),
            ("skip", "The reason to skip it", of_type(["string", "number"])),
        ],
    );
    let root = table(
        &[],
        [
            ("include", "Files whose defaults, vars, stubs and setup come first", one_or_more(string())),
            ("defaults", "What each step starts from", defaults),
            ("vars", "Values for ${name}", of_type("object")),
            ("stubs", "Answers for the app's calls to the outside world", list(named("stub"))),
            ("setup", "Steps that run before each test", list(named("step"))),
            reset(),
            ("tests", "The tests", list(test)),
        ],
    );
    let definitions = json!({
        "headers": map(any_of([one_or_more(text()), of_type("null")])),
        "step": any_of([request(), stream(), sql(), run(), calls(), mail()]),
        "capture": map(capture()),
        "stub": stub(),
        "response": response(),
        "llm": llm(),
        "matcher": matcher(),
    });
    document("sandtest test file", root, definitions)
}

fn step(main: Key, keys: impl IntoIterator<Item = Key>, expect: impl IntoIterator<Item = Key>) -> Value {
    let required = [main.0];
    let common = [
        ("expect", "An example of the answer", table(&[], expect)),
        ("capture", "Values to keep for later steps, by name", named("capture")),
        ("timeout", "How long it may take", duration()),
        ("within", "Repeat it for this long until it passes", duration()),
    ];
    table(&required, [main].into_iter().chain(keys).chain(common))
}

fn matched(name: &'static str, meaning: &'static str) -> Key {
    (name, meaning, named("matcher"))
}

/// A boolean, or a variable that holds one.
fn flag() -> Value {
    of_type(["boolean", "string"])
}

fn request() -> Value {
    let upload = table(
        &["file"],
        [
            ("file", "The file to upload", string()),
            ("type", "Its content type", string()),
            ("name", "Its name", text()),
        ],
    );
    let keys = [
        ("headers", "Headers; null removes a default", named("headers")),
        ("query", "Parameters to add to the URL", map(one_or_more(text()))),
        ("basic", "[user, password]", list(text())),
        ("service", "Where the path goes", string()),
        ("follow", "Follow redirects", flag()),
        ("open", "Leave the response open under this name", text()),
        ("json", "A JSON body", json!({})),
        ("form", "A URL-encoded body", map(one_or_more(text()))),
        ("multipart", "A multipart body", map(one_or_more(any_of([text(), upload])))),
        ("body", "A body, sent as typed", text()),
        ("file", "A file to send as the body", string()),
    ];
    let expect = [
        matched("status", "The status; any 2xx by default"),
        matched("headers", "Headers, in any case"),
        matched("json", "The body as JSON"),
        matched("body", "The body as text"),
        matched("queries", "How many SQL statements the app ran meanwhile"),
    ];
    step(("request", "METHOD PATH, or METHOD URL", string()), keys, expect.into_iter().chain(events()))
}

fn events() -> [Key; 3] {
    [
        ("events", "Events that must arrive in this order", list(named("matcher"))),
        ("no_events", "Events that must not arrive before the stream ends", list(named("matcher"))),
        ("ends", "The stream must end", flag()),
    ]
}

fn stream() -> Value {
    step(("stream", "The name of a response that was left open", text()), [], events())
}

fn sql() -> Value {
    let keys = [
        ("params", "Values for $1, $2 and so on", of_type("array")),
        ("role", "The role to run it as", string()),
        ("claims", "request.jwt.claims, for row security", of_type(["object", "string"])),
    ];
    let expect = [
        matched("rows", "The rows, as objects"),
        matched("count", "How many rows were returned or affected"),
        matched("error", "The SQLSTATE that it must fail with"),
    ];
    step(("sql", "A SQL statement", string()), keys, expect)
}

fn run() -> Value {
    let keys = [("env", "Variables to add", map(text())), ("stdin", "Its standard input", text())];
    let expect = [
        matched("exit", "The exit code; 0 by default"),
        matched("stdout", "The standard output"),
        matched("stderr", "The standard error"),
        matched("json", "The standard output as JSON"),
    ];
    step(("run", "A script for sh -c, or a list of arguments", one_or_more(text())), keys, expect)
}

fn calls() -> Value {
    let expect = [
        matched("count", "How many calls"),
        matched("requests", "The calls: method, url, headers, json, body"),
    ];
    step(("calls", "The name of a stub", text()), [], expect)
}

fn mail() -> Value {
    let expect = [
        matched("count", "How many messages"),
        matched("messages", "The messages: from, to, subject, text, html, links"),
    ];
    step(("mail", "A recipient's address", string()), [], expect)
}

fn capture() -> Value {
    let long = table(
        &[],
        [
            ("path", "A JSONPath that selects one value", string()),
            ("header", "A header of the response", string()),
            ("cookie", "A cookie", string()),
            ("regex", "Takes its first group from that value", string()),
        ],
    );
    any_of([string(), long])
}

fn stub() -> Value {
    let when = table(
        &[],
        [
            matched("headers", "Headers, in any case"),
            matched("query", "Parameters of the URL"),
            matched("json", "The body as JSON"),
            matched("body", "The body as text"),
        ],
    );
    table(
        &["name"],
        [
            ("name", "The name that calls steps use", text()),
            ("request", "METHOD URL; * is a wildcard, and a bare path matches on any host", string()),
            ("when", "Further conditions on the call", when),
            ("respond", "An answer, or answers to give in turn", one_or_more(named("response"))),
            (
                "llm",
                "A model's answer in the dialect that was asked, or answers to give in turn",
                one_or_more(named("llm")),
            ),
            ("replay", "A recording that test --record saved", string()),
        ],
    )
}

fn response() -> Value {
    let event = table(
        &[],
        [
            ("event", "Its type", text()),
            ("id", "Its id", text()),
            ("data", "Its data", text()),
            ("json", "Its data, as JSON", json!({})),
        ],
    );
    let fault = any_of([one_of_words(&["reset", "hang", "truncate"]), variable()]);
    table(
        &[],
        [
            ("status", "The status; 200 by default", of_type(["integer", "string"])),
            ("headers", "Headers", map(one_or_more(text()))),
            ("json", "A JSON body", json!({})),
            ("body", "A body, sent as typed", text()),
            ("file", "A file to send as the body", string()),
            ("events", "Server-sent events", list(event)),
            ("delay", "How long to wait first", duration()),
            ("fail", "A fault instead of a whole answer", fault),
        ],
    )
}

fn llm() -> Value {
    let call = table(
        &["name"],
        [
            ("name", "The tool's name", string()),
            ("arguments", "Its arguments", of_type(["object", "string"])),
        ],
    );
    table(&[], [("text", "What the model says", text()), ("tool_call", "A tool that the model calls", call)])
}

fn variable() -> Value {
    json!({ "type": "string", "pattern": r"\$\{" })
}

/// Any JSON, with the operators offered wherever there is an object.
fn matcher() -> Value {
    let bound = || any_of([of_type("number"), variable()]);
    let names = ["null", "boolean", "number", "integer", "string", "array", "object", "uuid", "datetime"];
    let mut schema = table(
        &[],
        [
            (
                "$type",
                "A value of this type",
                one_or_more(any_of([one_of_words(&names), of_type("null"), variable()])),
            ),
            ("$regex", "Text in which this expression is found", text()),
            ("$absent", "The key is missing", flag()),
            matched("$exact", "This value, with no extra keys at any depth"),
            matched("$contains", "A substring, or one element"),
            matched("$unordered", "These elements in any order"),
            matched("$len", "How many characters, elements or keys"),
            ("$gt", "A number above this", bound()),
            ("$gte", "This number or above", bound()),
            ("$lt", "A number below this", bound()),
            ("$lte", "This number or below", bound()),
            matched("$not", "Any value that does not match this"),
            (
                "$schema",
                "A value that fits this JSON Schema",
                any_of([of_type(["object", "boolean"]), variable()]),
            ),
        ],
    );
    schema["type"] = json!(["object", "array", "string", "number", "boolean", "null"]);
    schema["patternProperties"] = keyword(r"^([^$]|$|\$[${])", named("matcher"));
    schema["items"] = named("matcher");
    schema
}
