//! What the real `pg_dump` and `pg_dumpall` print loads into the app's database.

use std::process::Command;
use std::time::Duration;

use sandtest_postgres::Credentials;
use sandtest_sandbox::Capture;
use sandtest_spec::config::SqlSource;

use super::database::{Connection, Database, Project};
use crate::support::Run;

const NOTES: &str = "create table notes (id serial primary key, body text); alter table notes owner to alice;
    grant select on notes to bob; insert into notes (body) values (E'a\\n\\\\.\\n;'), (null);";
const FACTS: &str =
    "table notes; select nextval('notes_id_seq'); select relacl from pg_class where relname = 'notes'";

/// A server with a second database, which has none of sandtest's own objects.
async fn source(database: &str) -> (Database, Connection) {
    let server = Database::with("create role alice; create role bob;").await;
    server.app.run(&format!("create database \"{database}\"")).await;
    let credentials = Credentials { database: database.into(), ..server.postgres.credentials() };
    let connection = Connection(sandtest_postgres::connect(&server.sandbox, &credentials).await.unwrap());
    connection.run(NOTES).await;
    (server, connection)
}

async fn dump(server: &Database, program: &str, arguments: &[&str]) -> String {
    let (view, mut command) = server.postgres.psql();
    command.argv = vec![server.definition.bin_dir().join(program).display().to_string()];
    command.argv.extend(arguments.iter().map(|argument| argument.to_string()));
    let output = view.output(command, Capture::within(Duration::from_secs(60))).await.unwrap();
    assert!(output.success(), "{}", output.stderr.text());
    output.stdout.text()
}

#[tokio::test]
async fn a_dump_works_as_a_migration_and_as_a_seed() {
    let (server, source) = source("shop").await;
    let schema = dump(&server, "pg_dump", &["--schema-only", "--clean", "shop"]).await;
    let data = dump(&server, "pg_dump", &["--data-only", "shop"]).await;
    let copy = Project::new(&[("m/1_dump.sql", &schema), ("seed.sql", &data)]).start().await.unwrap();
    assert_eq!(copy.app.run(FACTS).await, source.run(FACTS).await);
}

#[tokio::test]
async fn a_dump_that_creates_its_database_loads_into_the_apps() {
    let (server, source) = source("Bob's shop").await;
    let name = "\"Bob's shop\"";
    source
        .run(&format!(
            "alter database {name} set work_mem = '9MB'; comment on database {name} is 'a\nnote';
             alter role bob in database {name} set work_mem = '8MB'; grant create on database {name} to bob"
        ))
        .await;
    let text = dump(&server, "pg_dump", &["--create", "--clean", "Bob's shop"]).await;
    let mut project = Project::new(&[("dump.sql", &text)]);
    Command::new("gzip").arg(project.dir.path().join("dump.sql")).run().succeeds();
    project.config.migrations = vec![SqlSource::Files("dump.sql.gz".into())];
    let copy = project.start().await.unwrap();
    assert_eq!(copy.app.run(FACTS).await, source.run(FACTS).await);
    let facts = "show work_mem; select has_database_privilege('bob', oid, 'create'), shobj_description(oid, 'pg_database')
                 from pg_database where datname in (current_database(), 'Bob''s shop')";
    assert_eq!(copy.app.run(facts).await, "9MB t|a\nnote");
}

#[tokio::test]
async fn a_dump_of_roles_leaves_the_apps_own_role_as_it_is() {
    let server = Database::with(
        "create role app login password 'in production' connection limit 0 valid until '2001-01-01';
         create role reader login password 'secret'; grant reader to app; alter role app set work_mem = '9MB';",
    )
    .await;
    let text = dump(&server, "pg_dumpall", &["--roles-only", "--clean"]).await;
    // Postgres 16 and later dump a membership so.
    let text = text + "GRANT pg_monitor TO reader WITH INHERIT TRUE GRANTED BY postgres;\n";
    let mut project = Project::new(&[("m/roles.sql", &text)]);
    project.config.user = "app".into();
    let copy = project.start().await.unwrap();
    let facts = "show is_superuser; show work_mem;
                 select roleid::regrole from pg_auth_members where member in ('app'::regrole, 'reader'::regrole)
                 order by roleid";
    assert_eq!(copy.app.run(facts).await, "on 9MB pg_monitor reader");
    let reader =
        Credentials { user: "reader".into(), password: "secret".into(), ..copy.postgres.credentials() };
    sandtest_postgres::connect(&copy.sandbox, &reader).await.unwrap();
}
