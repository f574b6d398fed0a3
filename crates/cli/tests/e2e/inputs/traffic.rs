//! Too much from an app: in its answers, its calls, its mail and a suite's report.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{TESTS, capped, write_hole};
use crate::support::Project;

const CONFIG: &str = "
[services.api]
run = 'python3 flood.py'
port = 8080

[suites.report]
run = 'truncate -s 2G report.xml'
junit = 'report.xml'
";

const STUBS: &str = "
stubs:
  - { name: sink, request: POST /sink, respond: {} }
  - { name: file, request: GET /file, respond: { file: big } }
  - { name: tape, request: GET /tape, replay: big }
";

/// A step, and what its failure says.
const STEPS: &[(&str, &str)] = &[
    ("request: GET /body, expect: { json: 1 }", "the body is larger than the limit of 64.0 MiB"),
    ("request: GET /bomb, expect: { json: 1 }", "the body is larger than the limit of 64.0 MiB"),
    ("request: GET /values, expect: { json: 1 }", "it holds more than 8000000 values and keys"),
    ("request: GET /deep, expect: { json: 1 }", "recursion limit exceeded"),
    ("request: GET /event, expect: { ends: true }", "an event is larger than the limit of 16.0 MiB"),
    ("request: GET /events, expect: { ends: true }", "the stream is larger than the limit of 64.0 MiB"),
    ("request: GET /header", "more than the limit of 100 headers or 408 KiB"),
    ("request: POST /body, file: big", "it is larger than 256 MiB"),
    ("run: 'curl -sf -X POST -T /dev/zero $STUB_URL/sink'", "it is over 64 MiB"),
    ("run: 'curl -sf $STUB_URL/file'", "it must be a file of at most 64 MiB"),
    ("run: 'curl -sf $STUB_URL/tape'", "it must be a file of at most 256 MiB"),
    (
        "run: 'head -c 40M /dev/zero | curl -s smtp://$SMTP_HOST:$SMTP_PORT --mail-rcpt a@example.com -T -'",
        "a message may have 32 MiB",
    ),
    (
        "run: 'curl -s smtp://$SMTP_HOST:$SMTP_PORT --mail-rcpt a@example.com -T nested.eml'",
        "a message may have 1000 parts",
    ),
];

#[test]
fn each_flood_fails_its_own_test_and_names_the_limit() {
    let test = |(number, (step, _))| format!("- {{ name: t{number}, steps: [{{ {step}, timeout: 5m }}] }}\n");
    let tests: String = STEPS.iter().copied().enumerate().map(test).collect();
    let project = Project::new(&[
        ("sandtest.toml", CONFIG),
        ("flood.py", include_str!("flood.py")),
        (TESTS, &format!("{STUBS}tests:\n{tests}")),
    ]);
    let nested = BASE64_STANDARD.encode("Content-Type: message/rfc822\r\n\r\n".repeat(500_000));
    project.write(
        "nested.eml",
        format!("Content-Type: message/rfc822\r\nContent-Transfer-Encoding: base64\r\n\r\n{nested}\r\n"),
    );
    write_hole(&project, "tests/big", 2 << 30);
    let outcome = capped(&project, "sandtest test -j 1").exits(1).says("0 passed, 14 failed");
    let failures = Vec::from_iter(outcome.stdout.split("\nFAIL ").skip(1));
    let expected = STEPS.iter().map(|(_, said)| *said).chain(["it has over 67108864 bytes"]);
    assert_eq!(failures.len(), 14);
    for (failure, said) in failures.into_iter().zip(expected) {
        assert!(failure.contains(said), "expected `{said}` in:\n{failure}");
    }
}
