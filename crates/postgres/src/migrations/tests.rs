use std::fs;

use super::tool::Request;
use super::*;

/// Reads `item` from a project that has these files.
pub(super) fn scripts(item: &str, files: &[(&str, &str)]) -> Result<Vec<(String, Script)>, String> {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    let project = Project::new(root.path(), root.path());
    let steps = read(&project, &[SqlSource::Files(item.into())]).map_err(|error| error.to_string())?;
    let script = |step| match step {
        Step::Sql(script) => (project.show(&script.path), script),
        Step::Command(_) => unreachable!(),
    };
    Ok(steps.into_iter().map(script).collect())
}

/// The parts of a file that its tool sends, each as one query.
pub(super) fn queries(script: &Script) -> Vec<&str> {
    let requests = &script.plan.as_ref().unwrap().requests;
    requests.iter().flat_map(Request::ranges).map(|range| script.text[range].trim()).collect()
}

/// The files of the folder `m` in order, with `+` after those that begin a transaction.
pub(super) fn order(files: &[(&str, &str)]) -> String {
    order_of("m", files)
}

pub(super) fn order_of(item: &str, files: &[(&str, &str)]) -> String {
    let show = |(path, script): (String, Script)| {
        let mut sent = script.plan.iter().flat_map(|plan| &plan.requests).flat_map(Request::sql);
        let begins = sent.any(|sql| sql.text(&script.text) == "BEGIN");
        format!("{}{}", path.split_once('/').unwrap().1, if begins { "+" } else { "" })
    };
    scripts(item, files).unwrap().into_iter().map(show).collect::<Vec<_>>().join(" ")
}

pub(super) fn empty<const N: usize>(paths: [&str; N]) -> [(&str, &str); N] {
    paths.map(|path| (path, ""))
}

pub(super) fn refusal(files: &[(&str, &str)]) -> String {
    scripts("m", files).unwrap_err()
}

#[test]
fn plain_files_go_in_natural_order_without_a_transaction() {
    let files =
        empty(["m/10_x.sql", "m/2_x.sql", "m/views.sql", "m/README.md", "m/.hidden.sql", "m/old/1_x.sql"]);
    assert_eq!(order(&files), "2_x.sql 10_x.sql views.sql");
    assert_eq!(order_of("m/**/*_x.sql", &files), "2_x.sql 10_x.sql old/1_x.sql");
    assert_eq!(order_of("m/*_x.sql", &files), "2_x.sql 10_x.sql");
    assert_eq!(order(&empty(["m/.gitkeep"])), "");
}

#[test]
fn what_cannot_be_applied_faithfully_is_refused() {
    assert!(refusal(&empty(["m/env.py", "m/versions/abc_x.py"])).contains("in code"));
    assert!(
        refusal(&[("m/1_a.sql", "-- +migrate Up\nselect 1;\n-- +migrate Down\n")])
            .starts_with("m/1_a.sql:3:")
    );
    assert!(refusal(&empty(["m/deploy/a.sql"])).contains("only in subfolders"));
    assert!(refusal(&[("m/a.sql", "PGDMP\0")]).contains("pg_restore"));
    assert!(refusal(&[("m/a.sql", "\ns\0e\0")]).starts_with("m/a.sql:2: is not UTF-8"));
    assert!(refusal(&[]).starts_with("m: cannot be read"));
    assert!(scripts("*.sql", &[]).unwrap_err().contains("no file matches"));
    assert!(scripts("[.sql", &[]).unwrap_err().contains("unclosed"));
}

#[test]
fn no_file_outside_the_project_is_read() {
    let outside = tempfile::NamedTempFile::new().unwrap();
    let outside = outside.path().to_str().unwrap();
    assert!(scripts(outside, &[]).unwrap_err().contains("outside the project"));
    assert!(refusal(&[("m/a.sql", &format!("\\i {outside}"))]).contains("outside the project"));
}

#[test]
fn included_files_are_attached_and_examined() {
    let files = [
        ("m/1_a.sql", "\\ir ../lib/b.sql\n\\copy t from 'rows 1.csv' csv\n"),
        ("lib/b.sql", "\\i lib/b.sql\ncreate extension vector; vacuum;"),
        ("rows 1.csv", "1"),
    ];
    let (_, script) = scripts("m", &files).unwrap().remove(0);
    assert_eq!(script.attachments.values().collect::<Vec<_>>(), [files[1].1.as_bytes(), b"1"]);
    assert_eq!(script.extensions[0].place, "lib/b.sql:2");
}

#[test]
fn a_dump_loses_only_what_older_servers_refuse() {
    let dump = "\u{feff}--\n-- PostgreSQL database dump\n\\restrict k\nSET transaction_timeout = 0;\n\
                ALTER TABLE t OWNER TO alice;\nCOPY t FROM stdin;\n\\restrict\n\\.\n";
    let (_, script) = scripts("m", &[("m/1_dump.sql", dump)]).unwrap().remove(0);
    let expected = "--\n-- PostgreSQL database dump\n\n\nALTER TABLE t OWNER TO alice;\nCOPY t FROM stdin;\n\\restrict\n\\.\n";
    assert_eq!(script.text, expected);
    assert_eq!(script.roles.iter().collect::<Vec<_>>(), ["alice"]);
}

#[test]
fn a_dump_of_several_databases_is_refused() {
    for (rest, line) in [("CREATE DATABASE a;\nCREATE DATABASE b;", 3), ("\\connect template1", 2)] {
        let refusal = refusal(&[("m/all.sql", &format!("-- PostgreSQL database cluster dump\n{rest}"))]);
        assert!(refusal.starts_with(&format!("m/all.sql:{line}: is a dump of several")), "{refusal}");
    }
}

#[test]
fn line_ends_reach_a_string_only_from_a_file_that_mixes_them() {
    let text = |file: &str| scripts("a.sql", &[("a.sql", file)]).unwrap().remove(0).1.text;
    let (clean, mixed) = ("select 'a\nb';\n", "select 'a\r\nb';\n");
    for line_end in ["\n", "\r\n", "\r"] {
        assert_eq!(text(&clean.replace('\n', line_end)), clean);
    }
    assert_eq!(text(mixed), mixed);
}
