//! A failure's text alone shows what caused it.

use regex::Regex;

use super::notes;
use crate::support::{Project, Tester, repository};

const TESTS: &str = r#"defaults:
  headers: { Authorization: Bearer ada-key }

tests:
  - name: listing notes takes two queries
    steps:
      - sql: insert into notes (user_id, title, body) select 1, n, '' from generate_series(2, 25) n
      - request: GET /notes
        expect: { queries: { $lte: 2 } }

  - name: a deleted note is gone
    steps:
      - request: DELETE /notes/1
      - sql: select title from notes
        expect: { count: 0 }

  - name: a note is saved
    steps:
      - request: POST /notes
        json: { title: Cards }
"#;

fn with_faults() -> Project {
    let project = notes(Tester::Caller);
    let plant = |right: &str, wrong: &str| project.edit("app/notes.py", right, wrong);
    plant("import json\n", "import contextlib\nimport json\nimport urllib.request\n");
    plant("select * from notes where user_id", "select id from notes where user_id");
    plant("[Note(**row) for row in rows]", "[await own_note(db, user, row['id']) for row in rows]");
    plant(
        r#"await db.execute("delete from notes where id = $1""#,
        "with contextlib.suppress(Exception):\n        await db.execute(\"update notes set user_id = 0 where id = $1\"",
    );
    plant(
        "    note = Note(**row)\n",
        "    note = Note(**row)
    try:
        urllib.request.urlopen('https://search.example.com/index', note.title.encode())
    except OSError:
        raise HTTPException(424, 'try again later') from None\n",
    );
    project.write("tests/notes.sandtest.yaml", TESTS);
    project
}

/// Hides what differs from run to run.
fn steady(text: &str) -> String {
    let times = Regex::new(r"(?m)^ +[\d.]+m?s  ").unwrap().replace_all(text, "    0.0ms  ");
    Regex::new(r"\d{4}-\d\d-\d\d[ T][\d:.]+(\+00|Z)").unwrap().replace_all(&times, "NOW").into()
}

#[test]
fn an_n_plus_one_a_swallowed_error_and_a_refused_call_each_show_in_under_60_lines() {
    let outcome = with_faults().sandtest(&["test", "tests/notes.sandtest.yaml", "--jobs=1"]).exits(1);
    let text = steady(outcome.stdout.strip_suffix("0 passed, 3 failed\n").unwrap());
    let reports: Vec<_> =
        text.split("\nFAIL ").skip(1).map(|report| format!("FAIL {}\n", report.trim_end())).collect();
    let names = ["n_plus_one", "swallowed_error", "refused_call"];
    assert_eq!(reports.len(), names.len(), "{text}");
    for (name, report) in names.into_iter().zip(&reports) {
        assert!(report.lines().count() < 60, "{report}");
        insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
            insta::assert_snapshot!(name, report);
        });
    }
    let sql =
        |report: &str| report[report.find("SQL (").unwrap()..report.find("\nRepeat").unwrap()].to_owned();
    let quoted = [
        ("README.md", reports[2].clone()),
        ("docs/reference/traces.md", sql(&reports[0])),
        ("docs/reference/traces.md", sql(&reports[1])),
    ];
    for (page, quote) in quoted {
        let text = steady(&std::fs::read_to_string(repository().join(page)).unwrap());
        assert!(text.contains(&quote), "{page} does not show this:\n{quote}");
    }
}
