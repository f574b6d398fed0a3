//! Whatever a project's files say stays text, in TOML, YAML and the shell.

use proptest::prelude::*;
use sandtest_runner::TestFile;
use sandtest_spec::Source;
use sandtest_spec::openapi::Document;
use serde_json::{Value, json};

use super::*;
use crate::first_tests::from_openapi::{self, Outcome};
use crate::first_tests::smoke;

/// Text with characters that are special in TOML, YAML or the shell.
fn awkward() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        "[\"'`$\\\\#:*?{}\\[\\], =;&|<>%!-]",
        Just("${PATH}".to_owned()),
        Just("no".to_owned()),
        "[\n\t\u{1b}\u{7f}\u{85}\u{2028}\u{feff}é0a]",
    ];
    prop::collection::vec(piece, 1..8).prop_map(|pieces| pieces.concat())
}

fn document(paths: &Value) -> Document {
    let text = json!({ "openapi": "3.1.0", "paths": paths }).to_string();
    let escape =
        |c: char| if (' '..='~').contains(&c) { c.into() } else { format!("\\u{:04x}", u32::from(c)) };
    Document::parse(&Source::new("d.json", "d.json", text.chars().map(escape).collect::<String>())).unwrap()
}

#[track_caller]
fn check_tests(text: &str) {
    let config = guess(&[("Procfile", "web: x")]).config;
    let read = TestFile::load(&Loader::new("/p", |_| Ok(text.as_bytes())), Path::new("t.yaml"), &config, &[]);
    read.unwrap_or_else(|errors| panic!("{errors}\n{text}"));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn in_the_configuration(text in awkward()) {
        let name: String = text.chars().filter(|c| *c != '\\' && !c.is_control()).collect();
        let (folder, file, command) = (format!("a{name}"), format!("{name}.js"), format!("x{}x", text.replace('\n', "")));
        let found = guess(&[
            (&format!("{folder}/package.json"), r#"{"dependencies": {"express": "5"}}"#),
            (&format!("{folder}/{file}"), "app.listen()"),
            (&format!("{folder}/Procfile"), &format!("worker: {command}")),
        ]);
        prop_assert_eq!(shlex::split(&found.start()).unwrap(), ["node".to_owned(), format!("./{file}")]);
        prop_assert_eq!(script(found.config.services["worker"].run.as_ref().unwrap()), command);
        prop_assert_eq!(&found.config.services["web"].cwd, &Path::new("/p").join(&folder));
        prop_assert_eq!(&found.config.setup[0].cwd, &Path::new("/p").join(&folder));
    }

    #[test]
    fn in_tests(text in awkward()) {
        let body = json!({ "content": { "application/json": { "example": { &text: [&text] } } } });
        let query = json!([{ "in": "query", "name": &text, "required": true, "example": &text }]);
        let document = document(&json!({ format!("/{text}"): { "post": { "requestBody": body, "parameters": query } } }));
        let written = from_openapi::render(&text, &from_openapi::untried(&document));
        check_tests(&written);
        let read: Value = serde_saphyr::from_str(&written).unwrap();
        let escaped = text.replace("${", "$${");
        prop_assert_eq!(&read["tests"][0]["steps"][0]["json"], &json!({ &escaped: [&escaped] }));
    }
}

#[test]
fn smoke_tests_of_an_app_with_no_plain_route_that_migrates_itself() {
    let files =
        [FASTAPI, ("requirements.txt", "fastapi\nasyncpg"), ("Procfile", "web: ./migrate && ./serve")];
    let found = guess(&files);
    let written = smoke::untried(&found.config, found.routes(), true, false).unwrap();
    assert!(written.contains("request: GET /docs\n") && written.contains("made tables"), "{written}");
}

#[test]
fn each_outcome_of_an_operation() {
    let ok = json!({ "responses": { "default": {}, "204": {} } });
    let document = document(&json!({
        "/a/{id}": { "get": ok, "put": ok, "delete": ok, "patch": ok },
        "/open": { "get": ok, "post": ok },
        "/own": { "get": { "security": [{ "key": [] }] } },
    }));
    let mut trials = from_openapi::untried(&document);
    for (trial, status) in trials[3..].iter_mut().zip([200, 401, 404, 500]) {
        trial.outcome = Outcome::Responded { status, json: Some("object") };
    }
    let written = from_openapi::render("/openapi.json", &trials);
    check_tests(&written);
    insta::assert_snapshot!(written);
}
