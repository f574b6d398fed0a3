//! YAML's traps, encodings and limits.

use std::path::Path;

use insta::assert_snapshot;
use sandtest_spec::{Config, limits};

use super::{json, load_tests, loader, refusals, request, with_steps};
use crate::TestFile;
use crate::step::request::Body;

#[test]
fn scalars_mean_what_they_do_in_json() {
    for (yaml, expected) in [
        (
            "[no, yes, on, off, y, 2024-01-02, 12:30, 1_000, 1.2.3, inf, nan]",
            r#"["no","yes","on","off","y","2024-01-02","12:30","1_000","1.2.3","inf","nan"]"#,
        ),
        ("[true, False, ~, null, '', 'null', '1', !!str 01]", r#"[true,false,null,null,"","null","1","01"]"#),
        ("[1.10, -0, 123456789012345678901234567890]", "[1.10,-0,123456789012345678901234567890]"),
        ("{ 1: a, 007: b, true: c, d: }", r#"{"1":"a","007":"b","true":"c","d":null}"#),
        ("{\"a\":\t\"\\ud83d\\ude00\\/\\u00fc\",\"b\":[1e3,{}]}", r#"{"a":"😀/ü","b":[1e3,{}]}"#),
        ("[&x { a: 1, b: 2 }, { b: 3, <<: *x }, { '<<': 1 }]", r#"[{"a":1,"b":2},{"b":3,"a":1},{"<<":1}]"#),
    ] {
        let body = request(&format!("json: {yaml}"), &json("{}")).unwrap().body;
        assert_eq!(body, Some(Body::Json(json(expected))), "{yaml}");
    }
}

#[test]
fn document_markers_are_allowed() {
    let file = load_tests(&format!("---\n{}...\n---\n", with_steps("- run: x"))).unwrap();
    assert_eq!(file.tests.len(), 1);
}

#[test]
fn traps() {
    let inputs = [
        "vars:\n  zip: 01234",
        "vars:\n  phone: +15550100",
        "vars: { id: ${id} }",
        "vars:\n  id: {{id}}",
        "vars: { first: $[0].id }",
        "vars: { text: Hello, world }",
        "vars: {a:1}",
        "vars:\n  a:\n    b:\u{a0}1",
        "```yaml\nvars: {}\n```",
        "vars:\n  a:\u{a0}1\n  b: 2",
        "vars:\n\u{a0}\u{a0}a: 1",
        "vars:\n\ta: 1",
        "vars:\n  a: \"\\d+\"",
        "vars:\n  a: note: this",
        "vars:\n  a: 'open",
        "vars:\n  a: !important text",
        "vars:\n  a: *nowhere",
        "vars: &a { b: *a }",
        "vars: { <<: 1 }",
        "vars:\n  ü: 1\n  ü: 2",
        "vars: {}\n---\nvars: {}",
        "vars: { \u{1b}[2J\u{202e}: 1 }",
        "# nothing\n",
        "- name: a",
    ];
    assert_snapshot!(refusals(&inputs, load_tests));
}

#[test]
fn files_that_cannot_be_read() {
    let large = vec![b' '; limits::FILE_BYTES + 1];
    let files: &[(&str, &[u8])] =
        &[("latin", b"vars:\n  a: Gr\xfc\xdfe"), ("wide", b"v\0a\0"), ("large", &large)];
    let load = |name: &str| TestFile::load(&loader(files), Path::new(name), &Config::new("/p"), &[]);
    assert_snapshot!(refusals(&["latin", "wide", "large", "missing"], load));
}

#[test]
fn what_would_take_all_memory_or_stack_is_refused() {
    let doubling = |line: fn(usize) -> String| (1..70).map(line).collect::<String>();
    let aliases = doubling(|n| format!("  a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let nested = doubling(|n| format!("  a{n}: &a{n} [*a{}]\n", n - 1));
    let text = doubling(|n| format!("  a{n}: ${{a{0}}}${{a{0}}}\n", n - 1));
    let lists = doubling(|n| format!("  a{n}: ['${{a{0}}}', '${{a{0}}}']\n", n - 1));
    let wrapped = doubling(|n| format!("  a{n}: ['${{a{}}}']\n", n - 1));
    let first = format!("vars:\n  a0: &a0 {}\n", "x".repeat(1 << 16));
    for (rest, message) in [
        (aliases, "counting aliases"),
        (nested, "more than 64 deep"),
        (text, "grows past 16 MiB"),
        (lists, "grows past 16 MiB"),
        (wrapped, "more than 64 deep"),
        (format!("  b: {}{}", "[".repeat(200), "]".repeat(200)), "more than 64 deep"),
    ] {
        let errors = load_tests(&format!("{first}{rest}")).unwrap_err();
        assert!(errors.0[0].message.contains(message), "{errors}");
    }
}
