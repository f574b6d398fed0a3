use std::fs;

use super::*;

/// Reads `item` from a project that has these files.
fn scripts(item: &str, files: &[(&str, &str)]) -> Result<Vec<(String, Script)>, String> {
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

/// The files of the folder `m` in order, with `+` after those that get a transaction.
fn order(files: &[(&str, &str)]) -> String {
    order_of("m", files)
}

fn order_of(item: &str, files: &[(&str, &str)]) -> String {
    let show = |(path, script): (String, Script)| {
        format!("{}{}", path.split_once('/').unwrap().1, if script.transaction { "+" } else { "" })
    };
    scripts(item, files).unwrap().into_iter().map(show).collect::<Vec<_>>().join(" ")
}

fn empty<const N: usize>(paths: [&str; N]) -> [(&str, &str); N] {
    paths.map(|path| (path, ""))
}

fn refusal(files: &[(&str, &str)]) -> String {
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
fn sqlx_and_golang_migrate() {
    let files = [
        ("m/10_c.up.sql", "-- no-transaction\nselect 1;"),
        ("m/10_c.down.sql", ""),
        ("m/9_b.up.sql", "create index concurrently i on t (a);"),
        ("m/001_a.up.sql", ""),
        ("m/schema.sql", ""),
        ("m/embed.go", ""),
    ];
    assert_eq!(order(&files), "001_a.up.sql+ 9_b.up.sql 10_c.up.sql");
    assert!(refusal(&empty(["m/1_a.up.sql", "m/01_b.up.sql"])).contains("has the same version as"));
}

#[test]
fn golang_migrate_takes_other_extensions() {
    let files = empty(["m/2_b.up.pgsql", "m/2_b.down.pgsql", "m/1_a.up.psql", "m/notes.pgsql"]);
    assert_eq!(order(&files), "1_a.up.psql+ 2_b.up.pgsql+");
}

#[test]
fn supabase() {
    let files = ["20210101000000_init.sql", "20240102_b.sql", "20240101000000_a.sql", "notes.sql"];
    let files = files.map(|name| format!("supabase/migrations/{name}"));
    let found = order_of("supabase/migrations", &empty(files.each_ref().map(String::as_str)));
    assert_eq!(found, "migrations/20240101000000_a.sql+ migrations/20240102_b.sql+");
}

#[test]
fn dbmate() {
    let first = "-- why\n-- migrate:up\ncreate table a ();\n-- migrate:down\ndrop table a;\n";
    let files = [("m/10_a.sql", first), ("m/9_b.sql", "-- migrate:up transaction:false\n-- migrate:down\n")];
    assert_eq!(order(&files), "10_a.sql+ 9_b.sql");
    assert_eq!(scripts("m", &files).unwrap()[0].1.text, "\n;\ncreate table a ();\n-- migrate:down\n\n");
    let early = refusal(&[("m/1_a.sql", "select 1;\n-- migrate:up\n")]);
    assert!(early.starts_with("m/1_a.sql:1: comes before"), "{early}");
}

#[test]
fn goose() {
    let first = "-- +goose up\r\n-- +goose StatementBegin\r\nselect 1\r\n-- +goose StatementEnd\r\n\
                 -- +goose Down\r\ndrop table a;";
    let files = [("m/10_b.sql", "-- +goose NO TRANSACTION\n-- +goose Up\n"), ("m/9_a.sql", first)];
    assert_eq!(order(&files), "9_a.sql+ 10_b.sql");
    let text = &scripts("m", &files).unwrap()[0].1.text;
    assert_eq!(text, ";\n-- +goose StatementBegin\nselect 1\n;\n-- +goose Down\n\n");
    let old_mac = scripts("m", &[("m/9_a.sql", &first.replace('\n', ""))]).unwrap();
    assert_eq!(&old_mac[0].1.text, text);
    assert!(refusal(&[files[1], ("m/11_c.go", "")]).starts_with("m/11_c.go: is a migration in code"));
    let variable = refusal(&[("m/1_a.sql", "-- +goose Up\n-- +goose ENVSUB ON\nselect '${A}';")]);
    assert!(variable.starts_with("m/1_a.sql:3: has a variable") && variable.contains("run ="), "{variable}");
}

#[test]
fn goose_skips_go_tests_and_knows_every_annotation() {
    let tight = ("m/1_a.sql", "-- +gooseUp\nselect 1;\n--+gooseDown\ndrop table a;");
    assert_eq!(order(&[tight, ("m/1_a_test.go", "")]), "1_a.sql+");
    assert!(!scripts("m", &[tight]).unwrap()[0].1.text.contains("drop"));
    let misspelt = refusal(&[("m/1_a.sql", "-- +goose Up\nselect 1;\n-- +goose Dwon\ndrop table a;")]);
    assert!(misspelt.starts_with("m/1_a.sql:3: is not one of goose's annotations"), "{misspelt}");
}

#[test]
fn flyway_needs_no_description_and_calls_back_only_for_what_happens() {
    let callbacks =
        ["m/afterValidate.sql", "m/afterVersioned.sql", "m/beforeMigrate.sql", "m/beforeRepeatables.sql"];
    let with = |files: &[(&str, &str)]| order(&[&empty(callbacks), files].concat()).replace(".sql+", "");
    assert_eq!(
        with(&empty(["m/V2.sql", "m/V1__a.sql"])),
        "afterValidate beforeMigrate V1__a V2 afterVersioned"
    );
    assert_eq!(
        with(&empty(["m/R__a.sql", "m/V1.sql"])),
        "afterValidate beforeMigrate V1 afterVersioned beforeRepeatables R__a"
    );
    assert!(refusal(&empty(["m/V1__a.sql", "m/beforeEachMigrateStatement.sql"])).contains("callback"));
}

#[test]
fn prisma_and_drizzle_sort_as_javascript_does() {
    let names = ["0_init", "01_x", "1_a", "10_a", "2 a", "2_a", "2_A", "2_B", "2-a", "2.a"];
    let files = names.map(|name| format!("m/{name}/migration.sql"));
    let found = order(&empty(files.each_ref().map(String::as_str)));
    assert_eq!(found.replace("/migration.sql+", ""), names.join(" "));
}

#[test]
fn flyway() {
    let mut files = empty([
        "m/R__a_b.sql",
        "m/R__a.sql",
        "m/U2__x.sql",
        "m/V1.10__x.sql",
        "m/V1__x.sql",
        "m/afterMigrate.sql",
        "m/sub/V1_2__x.sql",
    ])
    .to_vec();
    files.push(("m/V1.10__x.sql.conf", "executeInTransaction=false\n"));
    assert_eq!(
        order(&files),
        "V1__x.sql+ sub/V1_2__x.sql+ V1.10__x.sql R__a.sql+ R__a_b.sql+ afterMigrate.sql+"
    );
    files.push(("m/B1.2.0__x.sql", ""));
    assert!(order(&files).starts_with("B1.2.0__x.sql+ V1.10__x.sql R__a.sql+"));
    assert!(
        refusal(&[("m/V1__a.sql", "\nselect '${name}'")]).starts_with("m/V1__a.sql:2: has a placeholder")
    );
    assert!(refusal(&empty(["m/V1__a.sql", "m/V1.0__b.sql"])).contains("same version"));
    assert!(refusal(&empty(["m/V1__a.sql", "m/V2__B.java"])).contains("in code"));
    assert!(refusal(&empty(["m/V1__a.sql", "m/afterEachMigrate.sql"])).contains("callback"));
}

#[test]
fn prisma_drizzle_and_diesel() {
    let prisma = empty(["m/2_b/migration.sql", "m/10_a/migration.sql", "m/migration_lock.toml"]);
    assert_eq!(order(&prisma), "10_a/migration.sql+ 2_b/migration.sql+");

    let journal = r#"{"entries": [{"idx": 0, "tag": "0001_b"}, {"idx": 1, "tag": "0000_a"}]}"#;
    let drizzle = [
        ("m/meta/_journal.json", journal),
        ("m/0000_a.sql", "select 1--> statement-breakpoint\nselect 2"),
        ("m/0001_b.sql", ""),
        ("m/0002_unlisted.sql", ""),
        ("m/schema.ts", ""),
    ];
    assert_eq!(order(&drizzle), "0001_b.sql+ 0000_a.sql+");
    assert_eq!(scripts("m", &drizzle).unwrap()[1].1.text, "select 1;\nselect 2");
    assert!(refusal(&drizzle[..2]).starts_with("m/0001_b.sql: cannot be read"));

    let diesel = [
        ("m/2024-02-01-000000_b/up.sql", ""),
        ("m/2024-02-01-000000_b/metadata.toml", "run_in_transaction = false"),
        ("m/20240101000000_a/up.sql", ""),
        ("m/20240101000000_a/down.sql", ""),
    ];
    assert_eq!(order(&diesel), "20240101000000_a/up.sql+ 2024-02-01-000000_b/up.sql");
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
    assert_eq!((script.extensions[0].place.as_str(), script.transaction), ("lib/b.sql:2", false));
}

#[test]
fn a_dump_loses_only_what_older_servers_refuse() {
    let dump = "\u{feff}--\n-- PostgreSQL database dump\n\\restrict k\nSET transaction_timeout = 0;\n\
                ALTER TABLE t OWNER TO alice;\nCOPY t FROM stdin;\n\\restrict\n\\.\n";
    let (_, script) = scripts("m", &[("m/1_dump.sql", dump)]).unwrap().remove(0);
    let expected = "--\n-- PostgreSQL database dump\n\n\nALTER TABLE t OWNER TO alice;\nCOPY t FROM stdin;\n\\restrict\n\\.\n";
    assert_eq!((script.text.as_str(), script.transaction), (expected, false));
    assert_eq!(script.roles.iter().collect::<Vec<_>>(), ["alice"]);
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
