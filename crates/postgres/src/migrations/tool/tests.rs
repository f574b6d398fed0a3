use super::Tool;
use crate::migrations::tests::{empty, order, order_of, queries, refusal, scripts};

fn tool(files: &[(&str, &str)]) -> Option<Tool> {
    scripts("m", files).unwrap()[0].1.plan.as_ref().map(|plan| plan.tool)
}

const SQLX: (&str, &str) = ("Cargo.toml", "[dependencies]\nsqlx = '0.8'");

#[test]
fn the_project_tells_which_tool_has_a_common_layout() {
    let (numbered, paired, nested) =
        (("m/1_a.sql", ""), ("m/1_a.up.sql", ""), ("m/20250101000000_a/migration.sql", ""));
    assert_eq!(tool(&[numbered]), None);
    assert_eq!(tool(&[numbered, SQLX]), Some(Tool::Sqlx));
    assert_eq!(tool(&[numbered, ("m/views.sql", ""), SQLX]), None);
    assert_eq!(tool(&[paired, SQLX]), Some(Tool::Sqlx));
    assert_eq!(tool(&[paired]), Some(Tool::GolangMigrate));
    assert_eq!(tool(&[paired, ("go.mod", "require github.com/uptrace/bun v1.2.0")]), None);
    assert_eq!(tool(&[nested]), None);
    assert_eq!(tool(&[nested, ("m/migration_lock.toml", "")]), Some(Tool::Prisma));
    assert_eq!(tool(&[nested, ("m/20250101000000_a/snapshot.json", "")]), Some(Tool::Drizzle));
    assert_eq!(
        tool(&[nested, ("package.json", r#"{"dependencies": {"drizzle-orm": "1"}}"#)]),
        Some(Tool::Drizzle)
    );
}

#[test]
fn sqlx_and_golang_migrate() {
    let files = [
        SQLX,
        ("m/10_c.up.sql", "-- no-transaction\nselect 1;"),
        ("m/10_c.down.sql", ""),
        ("m/9_b.up.sql", "create index concurrently i on t (a);"),
        ("m/001_a.up.sql", ""),
        ("m/schema.sql", ""),
        ("m/embed.go", ""),
    ];
    assert_eq!(order(&files), "001_a.up.sql+ 9_b.up.sql+ 10_c.up.sql");
    assert_eq!(order(&files[1..]), "001_a.up.sql 9_b.up.sql 10_c.up.sql");
    assert!(refusal(&empty(["m/1_a.up.sql", "m/01_b.up.sql"])).contains("duplicate migration file"));
    assert!(refusal(&[SQLX, ("m/1_a.sql", ""), ("m/01_b.sql", "")]).contains("_sqlx_migrations_pkey"));
    assert!(refusal(&[SQLX, files[1], ("m/my_views.sql", "")]).contains("integer version prefix"));
    assert!(refusal(&[("m/1_a.up.sql", "\u{feff}select 1")]).contains("byte-order mark"));
}

#[test]
fn golang_migrate_takes_other_extensions() {
    let files = empty(["m/2_b.up.pgsql", "m/2_b.down.pgsql", "m/1_a.up.psql", "m/notes.pgsql"]);
    assert_eq!(order(&files), "1_a.up.psql 2_b.up.pgsql");
}

#[test]
fn supabase() {
    let files = ["20210101000000_init.sql", "20240102_b.sql", "20240101000000_a.sql", "notes.sql"];
    let files = files.map(|name| format!("supabase/migrations/{name}"));
    let found = order_of("supabase/migrations", &empty(files.each_ref().map(String::as_str)));
    assert_eq!(found, "migrations/20240101000000_a.sql migrations/20240102_b.sql");
}

#[test]
fn dbmate() {
    let first = "-- why\n-- migrate:up\n\ncreate extension a;\n-- migrate:down\ncreate extension b;\n";
    let files = [("m/10_a.sql", first), ("m/9_b.sql", "-- migrate:up transaction:false\n-- migrate:down\n")];
    assert_eq!(order(&files), "10_a.sql+ 9_b.sql");
    assert_eq!(order_of("m/*.sql", &files), "9_b.sql 10_a.sql+");
    let (_, script) = scripts("m", &files).unwrap().remove(0);
    assert_eq!(queries(&script), ["-- migrate:up\n\ncreate extension a;"]);
    assert_eq!(Vec::from_iter(script.extensions.iter().map(|need| &need.place)), ["m/10_a.sql:4"]);
    let early = refusal(&[("m/1_a.sql", "\nselect 1;\n-- migrate:up\n")]);
    assert!(early.starts_with("m/1_a.sql:2: dbmate says: it does not support statements"), "{early}");
}

#[test]
fn goose() {
    let first = "-- +goose up\r\n-- +goose StatementBegin\r\nselect 1;\r\nselect 2\r\n-- +goose StatementEnd\r\n\
                 select 3; select 4; -- a\r\nselect ';\r\n';\r\n-- +goose Down\r\ndrop table a";
    let files = [
        ("m/10_b.sql", "-- +goose NO TRANSACTION\n-- +gooseUp\n"),
        ("m/9_a.sql", first),
        ("m/9_a_test.go", ""),
    ];
    assert_eq!(order(&files), "9_a.sql+ 10_b.sql");
    let sent = ["select 1;\nselect 2", "select 3; select 4; -- a", "select ';", "';"];
    assert_eq!(queries(&scripts("m", &files).unwrap()[0].1), sent);
    assert!(refusal(&[files[0], ("m/11_c.go", "")]).starts_with("m/11_c.go: is a migration in code"));
    assert!(
        refusal(&[files[0], ("m/views.sql", "")]).starts_with("m/views.sql: goose says: could not parse")
    );
    assert!(refusal(&[files[0], ("m/010_c.sql", "")]).contains("duplicate version"));
    assert!(
        refusal(&[files[0], ("m/1_a.sql", "select 1;")]).starts_with("m/1_a.sql:1: goose says: must start")
    );
}

#[test]
fn goose_refuses_what_its_parser_refuses() {
    for (rest, expected) in [
        ("select\n1\n-- +goose Down", ":2: goose says: unexpected unfinished SQL query"),
        ("select 1;-- why", ":2: goose says: unexpected unfinished SQL query"),
        ("select 1;\n-- +goose Dwon", ":3: goose says: invalid annotation"),
        (" -- +goose Down", ":2: goose says: the annotation contains leading whitespace"),
        ("-- +goose Down\n-- +goose Up", ":3: goose says: duplicate"),
        ("-- +goose Down\n-- +goose StatementBegin", ":3: goose says: missing '-- +goose StatementEnd'"),
        ("-- +goose StatementEnd", ":2: goose says: '-- +goose StatementEnd' must be defined after"),
        ("-- +goose ENVSUB ON\nselect '${A}';", ":3: has a variable"),
        ("select 1;\r", ":1: has lines that end in CR alone"),
    ] {
        let line_end = if rest.ends_with('\r') { '\r' } else { '\n' };
        let refusal = refusal(&[("m/1_a.sql", &format!("-- +goose Up{line_end}{rest}"))]);
        assert!(refusal.starts_with(&format!("m/1_a.sql{expected}")), "{refusal}");
    }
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
    assert_eq!(found.replace("/migration.sql", ""), names.join(" "));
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
    assert!(refusal(&empty(["m/R__a.sql", "m/sub/R__a.sql"])).contains("more than one repeatable"));
    assert_eq!(order(&[("m/V1.sql", "vacuum; drop index concurrently i;")]), "V1.sql");
    assert!(
        refusal(&[("m/V1.sql", "select 1;\nvacuum;")]).starts_with("m/V1.sql:2: Flyway says: Detected both")
    );
    assert!(refusal(&[("m/V1.sql", "\n\\set a 1")]).starts_with("m/V1.sql:2: is not SQL"));
    assert!(refusal(&empty(["m/V1__a.sql", "m/V2__B.java"])).contains("in code"));
    assert!(refusal(&empty(["m/V1__a.sql", "m/afterEachMigrate.sql"])).contains("callback"));
}

#[test]
fn prisma_drizzle_and_diesel() {
    let prisma = empty(["m/2_b/migration.sql", "m/10_a/migration.sql", "m/migration_lock.toml"]);
    assert_eq!(order(&prisma), "10_a/migration.sql 2_b/migration.sql");
    assert!(refusal(&[prisma[0], prisma[2], ("m/3_c/notes.md", "")]).contains("P3015"));
    assert!(refusal(&[prisma[0], (prisma[2].0, "provider = \"mysql\"")]).contains("P3019"));

    let journal = r#"{"entries": [{"when": 1, "tag": "0001_b"}, {"when": 2, "tag": "0000_a"}]}"#;
    let drizzle = [
        ("m/meta/_journal.json", journal),
        ("m/0000_a.sql", "select 1--> statement-breakpoint\nselect 2"),
        ("m/0001_b.sql", ""),
        ("m/0002_unlisted.sql", ""),
        ("m/schema.ts", ""),
    ];
    assert_eq!(order(&drizzle), "0001_b.sql+ 0000_a.sql");
    assert_eq!(queries(&scripts("m", &drizzle).unwrap()[1].1), ["select 1", "select 2"]);
    assert!(refusal(&drizzle[..2]).starts_with("m/0001_b.sql: cannot be read"));

    let diesel = [
        ("m/2024-02-01-000000_b/up.sql", "vacuum"),
        ("m/2024-02-01-000000_b/metadata.toml", "run_in_transaction = false"),
        ("m/20240101000000_a/up.sql", "select 1"),
        ("m/20240101000000_a/down.sql", ""),
    ];
    assert_eq!(order(&diesel), "20240101000000_a/up.sql+ 2024-02-01-000000_b/up.sql");
    assert!(refusal(&[("m/1_a/up.sql", "-- Your SQL goes here")]).contains("Received an empty query"));
    assert!(refusal(&[diesel[0], diesel[3]]).contains("Invalid migration directory"));
}

#[test]
fn prisma_splits_a_file_from_7_4_on_if_it_can_parse_it() {
    let count = |manifest: (&str, &str), sql: &str| {
        let files = [manifest, ("m/migration_lock.toml", ""), ("m/1_a/migration.sql", sql)];
        queries(&scripts("m", &files).unwrap()[0].1).len()
    };
    let two = "create table t (a int); create index concurrently i on t (a);";
    for (manifest, expected) in [
        (("README.md", ""), 2),
        (("package.json", r#"{"devDependencies": {"prisma": "^6.19.0"}}"#), 1),
        (("package.json", r#"{"devDependencies": {"prisma": "^7.0.0"}}"#), 2),
        (("package.json", r#"{"devDependencies": {"prisma": "7.3.0"}}"#), 1),
        (("package-lock.json", "\"node_modules/prisma\": {\n \"version\": \"7.3.0\""), 1),
        (("pnpm-lock.yaml", "packages:\n  prisma@7.3.0:"), 1),
        (("yarn.lock", "prisma@^7.0.0:\n  version \"7.3.0\""), 1),
        (("node_modules/prisma/package.json", r#"{"version": "7.10.1"}"#), 2),
    ] {
        assert_eq!(count(manifest, two), expected, "{manifest:?}");
    }
    assert_eq!(count(("README.md", ""), "select 1; drop index concurrently i;"), 1);
    assert_eq!(count(("README.md", ""), "select 1; do $$ begin end $$;"), 1);
    for terms in [1_990, 100_000] {
        assert_eq!(count(("README.md", ""), &format!("select 1; select 1{};", "+1".repeat(terms))), 2);
    }
}
