use sandtest_spec::config::Preset;

use super::*;

fn python(files: Files<'_>) -> GuessResult {
    guess(&[files, &[FASTAPI, ("requirements.txt", "fastapi\nasyncpg")]].concat())
}

fn node(scripts: &str, files: Files<'_>) -> GuessResult {
    let manifest = format!(r#"{{"scripts": {{{scripts}}}, "dependencies": {{"express": "5", "pg": "8"}}}}"#);
    guess(&[files, &[("package.json", &manifest), ("app.js", "app.listen()")]].concat())
}

#[test]
fn each_tools_folder_is_found() {
    let cases = [
        ("migrations/1_a.sql", "migrations"),
        ("db/migrations/1_a.up.sql", "db/migrations"),
        ("resources/db/migration/v1/V1__a.sql", "resources/db/migration"),
        ("prisma/migrations/2024_a/migration.sql", "prisma/migrations"),
        ("migrations/2024-01-01_a/up.sql", "migrations"),
        ("drizzle/0000_a.sql", "drizzle"),
        ("sql/schema/001_a.sql", "sql/schema"),
        ("db/schema.sql", "db/schema.sql"),
        ("tests/migrations/1_a.sql", ""),
        ("queries/a.sql", ""),
    ];
    for (file, folder) in cases {
        assert_eq!(python(&[(file, "")]).migrations(), folder);
    }
    let several = [("schema.sql", ""), ("migrations/mysql/1.sql", ""), ("migrations/postgres/1.sql", "")];
    assert_eq!(python(&several).migrations(), "migrations/postgres");
}

#[test]
fn alembic_wins_over_a_dump_and_over_sql_that_it_loads() {
    let files = [
        ("alembic.ini", ""),
        ("migrations/env.py", "import alembic"),
        ("migrations/sql/a.sql", ""),
        ("schema.sql", ""),
    ];
    assert_eq!(python(&files).migrations(), "python -m alembic upgrade head");
}

#[test]
fn alembic_runs_in_the_folder_that_its_script_location_starts_from() {
    let with = |settings| python(&[("src/alembic.ini", settings), ("src/db/env.py", "import alembic")]);
    with("script_location = db")
        .has(r#"{ run = "../.venv/bin/python -m alembic upgrade head", cwd = "src" }"#);
    with("script_location = src/db")
        .has(r#"{ run = "python -m alembic --config=src/alembic.ini upgrade head" }"#);
}

#[test]
fn supabase_needs_no_app() {
    let found = guess(&[("supabase/migrations/1_a.sql", ""), ("supabase/seed.sql", "")]);
    assert_eq!(found.config.postgres.as_ref().unwrap().preset, Some(Preset::Supabase));
    assert_eq!(found.migrations(), "supabase/migrations");
    assert!(found.text.contains(r#"seed = "supabase/seed.sql""#));
}

#[test]
fn node_tools() {
    let knex = node("", &[("knexfile.js", ""), ("migrations/1.js", ""), ("seeds/a.js", "")]);
    assert_eq!(knex.migrations(), "npx knex migrate:latest");
    knex.has(r#"seed = { run = "npx knex seed:run" }"#);
    assert_eq!(node(r#""db:migrate": "x""#, &[]).migrations(), "npm run db:migrate");
}

#[test]
fn refused_sql_gives_way_to_the_projects_tool() {
    let files = [("refused/migrations/1_a.sql", "")];
    assert_eq!(node(r#""migrate": "x""#, &files).migrations(), "npm run migrate");
    let alone = node("", &files);
    assert_eq!(alone.migrations(), "");
    alone.doubts("refused/migrations was left out: it is wrong");
}

#[test]
fn an_app_that_migrates_itself_is_left_to() {
    let sql = ("migrations/1_a.sql", "");
    assert_eq!(node(r#""start": "prisma migrate deploy && node .""#, &[sql]).migrations(), "");
    assert_eq!(node("", &[sql, ("src/db.js", "await knex.migrate.latest()")]).migrations(), "");
    assert_eq!(node("", &[sql, ("scripts/db.js", "await knex.migrate.latest()")]).migrations(), "migrations");
    let script = ("db/add-admin.js", "await knex.migrate.latest()");
    assert_eq!(node("", &[sql, script]).migrations(), "migrations");
    assert_eq!(node("", &[sql, script, ("boot.js", "require('./db/add-admin')")]).migrations(), "");
    assert_eq!(python(&[sql, ("Procfile", "web: alembic upgrade head; uvicorn a:b")]).migrations(), "");
    assert_eq!(python(&[sql, ("s.py", "os.getenv('AUTO_MIGRATE', 'true')")]).env(), ["AUTO_MIGRATE=false"]);
}

#[test]
fn a_mysql_app_gets_mysql_with_its_sql() {
    let manifest = r#"{"dependencies": {"express": "5", "mysql2": "3"}}"#;
    let found =
        guess(&[("package.json", manifest), ("a.js", "a.listen(process.env.DB_HOST)"), ("schema.sql", "")]);
    assert_eq!((found.resources(), found.migrations()), (vec!["mysql"], "schema.sql".into()));
    assert_eq!(found.env(), ["DB_HOST=127.0.0.1"]);
}

#[test]
fn a_login_in_the_code_is_given_to_postgres() {
    let url = python(&[("db.py", "URL = 'postgresql+asyncpg://ann:pw@localhost/shop'")]);
    let keys = node("", &[("db.js", "{ host: '127.0.0.1', database: 'shop', user: 'ann', password: 'pw' }")]);
    for found in [url, keys] {
        assert_eq!(found.config.postgres.unwrap().url(), "postgresql://ann:pw@localhost:5432/shop");
    }
    let remote = python(&[("db.py", "URL = 'postgresql://ann:real@db.example.com/shop'")]);
    assert!(!remote.text.contains("real"));
}
