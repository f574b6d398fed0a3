//! Projects whose files are broken.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

/// Apps with every kind of file whose text is read.
const PROJECTS: &[Files<'_>] = &[
    &[
        ("main.py", "app = FastAPI()\nos.environ[\"KEY\"]\n@app.get(\"/health\")\n"),
        (
            "pyproject.toml",
            "[project]\nrequires-python = \">=3.9,<3.12\"\ndependencies = [\"fastapi[all]\", \"alembic\"]\n",
        ),
        ("alembic.ini", "[alembic]\nscript_location = db\n"),
        (".env.example", "KEY=\"a\"\nDB_URL=postgres://u:p@h/d\n"),
        (".python-version", "3.11\n"),
    ],
    &[
        ("app.py", "app = Flask(__name__)\n"),
        ("requirements.txt", "flask==3.0\n-r more.txt\npsycopg2\n"),
        ("Procfile", "web: gunicorn app:app -b :9000\nrelease: flask db upgrade\nworker: rq\n"),
    ],
    &[
        (
            "package.json",
            r#"{"engines": {"node": ">=20"}, "scripts": {"start": "node a.js"}, "dependencies": {"express": "5"}}"#,
        ),
        ("a.js", "app.listen(process.env.PORT || 4001)"),
        (".nvmrc", "v18\n"),
        (
            "Dockerfile",
            "FROM node:20\nEXPOSE 80\nHEALTHCHECK CMD curl localhost:80/up\nCMD [\"node\", \"a.js\"]\n",
        ),
        (
            "compose.yml",
            "services:\n  a: {build: ., depends_on: [b], ports: [1]}\n  w: {build: ., command: x worker}\n  \
             b: {image: 'x:1', command: y z, ports: [2], environment: [A=b]}\n  db: {image: 'mysql:8'}\n",
        ),
    ],
    &[
        ("Cargo.toml", "[package]\nname = \"a\"\n[dependencies]\naxum = \"0.8\"\n"),
        ("src/main.rs", "bind(\"0.0.0.0:3001\")"),
    ],
    &[
        ("go.mod", "go\t1.23\nrequire github.com/gin-gonic/gin\tv1.0.0\t\n"),
        ("main.go", "package main\nfunc main() {}"),
    ],
];

#[test]
fn a_manifest_that_cannot_be_read_is_named() {
    for (file, words) in [
        (
            ("package.json", "{\n\"a\": 1,\n}"),
            "could not read package.json: not valid JSON: trailing comma at line 3",
        ),
        (
            ("api/pyproject.toml", "[project]\nname\u{a0}= 'a'"),
            "could not read api/pyproject.toml: line 2: not valid TOML",
        ),
        (
            ("requirements.txt", "f\0l\0"),
            "could not read requirements.txt: line 1: the file holds a zero byte",
        ),
    ] {
        guess(&[file]).doubts(words);
    }
    assert!(!guess(&[("tests/fixtures/package.json", "{")]).draft.doubts.concat().contains("could not read"));
}

#[test]
fn each_project_is_recognised_while_it_is_whole() {
    for files in PROJECTS {
        assert!(guess(files).draft.framework.is_some(), "{files:?}");
    }
}

proptest! {
    /// `guess` fails unless sandtest takes the configuration that was written.
    #[test]
    fn damaged_files_still_give_a_valid_configuration(
        files in select(PROJECTS),
        (file, at) in any::<(Index, Index)>(),
        removed in 0..4_usize,
        put in select(&["", "\n", "\"", "'", "[", "${", "$", "ü", "\u{a0}", "\0", "\\", "#", ":", "=", "-", "../", "99999999999", "0"]),
    ) {
        let mut files = files.to_vec();
        let (_, text) = file.get_mut(&mut files);
        let at = at.index(text.len());
        let damaged = format!("{}{put}{}", &text[..at], &text[text.len().min(at + removed)..]);
        *text = &damaged;
        guess(&files);
    }
}
