//! Every kind of file that sandtest reads, saved in each way that editors do.

use crate::support::Project;

type Files = &'static [(&'static str, &'static str)];

/// The test passes only if each file gives `Grüße`, a line feed and `x`.
const STACK: Files = &[
    (
        "sandtest.toml",
        r#"[env]
TOML = """
Grüße
x"""
[postgres]
migrations = "migrations"
seed = "seed.sql"
[services.api]
run = "printf '\"%s\"' \"$DOTENV\" > dotenv.txt; exec python3 -m http.server $PORT"
port = 8080
env_file = "api.env"
[network]
stubs = "stubs.yml"
[tests]
openapi = "openapi.json"
[suites.other]
run = "cp report.xml out.xml"
junit = "out.xml"
"#,
    ),
    ("api.env", "# note\n\texport DOTENV = \"Grüße\nx\"\n"),
    ("migrations/1_a.sql", "-- a note\ncreate table t (\n\ta text default 'Grüße\nx');\n"),
    ("seed.sql", "insert into t default values;\ncopy t from stdin;\nGrüße\\nx\n\\.\n"),
    ("stubs.yml", "- name: tape\n  request: get /tape\n  replay: tape.json\n"),
    (
        "tape.json",
        r#"{"version": 1, "exchanges": [{
	"request": {"method": "GET", "url": "http://stubs.sandtest.internal/tape"},
	"response": {"status": 200, "body": {"text": "Grüße\nx"}}}]}"#,
    ),
    (
        "openapi.json",
        "{\n\t\"openapi\": \"3.1.0\",\n\t\"paths\": {\"/dotenv.txt\": {\"$ref\": \"Grüße.yml\"}}\n}\n",
    ),
    ("Grüße.yml", "get:\n  responses:\n    200:\n      content:\n        text/plain: {}\n"),
    ("report.xml", "<testsuite>\n\t<testcase name='Grüße\nx'/>\n</testsuite>\n"),
    (
        "tests/a.sandtest.yml",
        r#"vars:
  text: |-
    Grüße
    x
tests:
  - name: all
    steps:
      - request: get /dotenv.txt
        expect: { status: 200 }
      - run: 'printf "%s|" "$TOML"; curl -s $STUB_URL/tape $APP_URL/dotenv.txt'
        expect: { stdout: "Gr\u00fc\u00dfe\nx|${text}\"${text}\"" }
      - sql: select a from t
        expect: { rows: [{ a: "${text}" }, { a: "${text}" }] }
"#,
    ),
];

/// Apps that `init` knows, each with what it must find out.
const APPS: &[(Files, &[&str])] = &[
    (
        &[
            (
                "pyproject.toml",
                "[project]\ndependencies = [\n\t\"fastapi\",\n\t\"alembic\",\n\t\"psycopg\",\n]\n",
            ),
            ("main.py", "app = FastAPI()\nos.environ[\"WORD\"]\n"),
            (".python-version", "3.11\n"),
            (".env.example", "export WORD='Grüße'\n"),
            ("alembic.ini", "[alembic]\nscript_location = db\n"),
            ("db/env.py", "from alembic import context\n"),
            ("db/versions/1_a.py", ""),
        ],
        &["python=3.11", "WORD = \"Grüße\"", "alembic upgrade head"],
    ),
    (
        &[
            ("requirements.txt", "flask\npsycopg2\n"),
            ("Procfile", "web:\tserve --port 9000\nworker: echo Grüße\n"),
        ],
        &["[postgres]", "port = 9000", "run = \"echo Grüße\""],
    ),
    (
        &[
            ("package.json", "{\n\t\"dependencies\": {\"express\": \"5\"}\n}\n"),
            ("app.js", "app.listen(4001)\n"),
            (".nvmrc", "v18\n"),
        ],
        &["nodejs=18", "port = 4001"],
    ),
    (
        &[("Cargo.toml", "[package]\nname = \"srv\"\n[dependencies]\naxum = \"0.8\"\n"), ("src/main.rs", "")],
        &["--bin srv"],
    ),
    (&[("go.mod", "go 1.23\nrequire (\n\tgithub.com/gin-gonic/gin v1.0.0\n)\n")], &["go-nocgo>=1.23"]),
];

const WAYS: [fn(&str) -> Vec<u8>; 4] = [
    |text| text.into(),
    |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
    |text| {
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
    },
    |text| {
        format!("\u{feff}{}", text.replace('\n', "\r")).encode_utf16().flat_map(u16::to_be_bytes).collect()
    },
];

fn saved(files: Files, way: fn(&str) -> Vec<u8>) -> Project {
    let project = Project::new(&[]);
    files.iter().for_each(|(name, text)| project.write(name, way(text)));
    project
}

#[test]
fn a_stacks_files_give_the_same_values() {
    for way in WAYS {
        let outcome = saved(STACK, way).sandtest(&["test"]).succeeds();
        outcome.says("pass  Grüße x").says("touched 1 of 1 operation").says("2 passed");
    }
}

/// goose itself reads only some of these ways, and a folder passes only if it would pass with its tool.
#[test]
fn a_tools_file_is_read_or_refused_for_the_way_it_was_saved() {
    const GOOSE: Files = &[("db/1_a.sql", "-- +goose Up\nselect 'Grüße';\n-- +goose Down\n")];
    for way in WAYS {
        let project = saved(GOOSE, way);
        project.write("sandtest.toml", "[postgres]\nmigrations = \"db\"");
        let outcome = project.sandtest(&["check"]);
        if way(GOOSE[0].1).starts_with(b"--") {
            outcome.succeeds();
        } else {
            outcome.exits(2).says("db/1_a.sql:1: begins with a byte-order mark");
        }
    }
}

#[test]
fn init_writes_the_same_configuration() {
    for &(files, expected) in APPS {
        let written = WAYS.map(|way| {
            let project = saved(files, way);
            project.sandtest(&["init", "--no-start"]).succeeds().never_says("could not read");
            project.read("sandtest.toml")
        });
        assert!(expected.iter().all(|words| written[0].contains(words)), "{}", written[0]);
        written.iter().for_each(|config| assert_eq!(config, &written[0]));
    }
}

#[test]
fn latin_1_and_unmarked_utf_16_are_refused_by_name() {
    let latin: fn(&str) -> Vec<u8> = |text| text.chars().map(|c| u8::try_from(c).unwrap()).collect();
    let unmarked: fn(&str) -> Vec<u8> = |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let checked = [
        "sandtest.toml",
        "api.env",
        "migrations/1_a.sql",
        "seed.sql",
        "openapi.json",
        "tests/a.sandtest.yml",
    ];
    for (name, text) in STACK.iter().filter(|(name, _)| checked.contains(name)) {
        for way in [latin, unmarked] {
            let project = Project::new(STACK);
            project.write(name, way(text));
            project.sandtest(&["check"]).exits(2).says(&format!("{name}:")).says(" as UTF-8");
        }
    }
}
