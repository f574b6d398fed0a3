//! The same folders, applied by sandtest and by the real tool, give the same verdict, schema and ledger.

use std::path::PathBuf;
use std::time::Duration;

use sandtest_postgres::{Credentials, Error};
use sandtest_sandbox::{Capture, Command, Image, Mount, MountSource, ViewSpec};
use sandtest_spec::config::SqlSource;

use super::database::{Connection, Project};
use crate::support::tools;

const PACKAGES: [&str; 5] = [
    "dbmate@2.36.0",
    "supabase@3.5.0",
    "drizzle-orm@0.45.4",
    "drizzle-orm-1@npm:drizzle-orm@1.0.0-rc.6",
    "pg@8.23.1",
];

const COLUMNS: &str = "select table_schema, table_name, column_name, data_type, is_nullable, column_default
    from information_schema.columns where table_schema not in ('pg_catalog', 'information_schema', 'sandtest')
    order by 1, 2, ordinal_position";

const ENUM: &str = "create type mood as enum ('sad'); create table t (id int, m mood);";
const NEW_VALUE: &str = "alter type mood add value 'glad'";
const USE_OF_VALUE: &str = "insert into t values (1, 'glad')";
const INDEX: &str = "create index concurrently on t (id)";
const NO_SEARCH_PATH: &str = "select pg_catalog.set_config('search_path', '', false);";

/// Whether a folder applies, and the contents of its files in order.
type Case = (bool, Vec<String>);

macro_rules! cases {
    ($($passes:literal => [$($file:literal),+]),+ $(,)?) => { vec![$(($passes, vec![$(format!($file)),+])),+] };
}

struct RealTool {
    folder: &'static str,
    /// A shell command that applies the folder to `$URL`.
    command: String,
    ledger: &'static str,
    /// The folder's files for a case's contents.
    files: fn(&[String]) -> Vec<(String, String)>,
}

impl RealTool {
    async fn agrees_on(&self, cases: Vec<Case>) {
        let node_modules = tools::node_modules(&PACKAGES);
        let server = Project::new(&[]).start().await.unwrap();
        let mut disagreements = Vec::new();
        for (index, (passes, contents)) in cases.iter().enumerate() {
            let mut project = Project::new(&[]);
            for (path, text) in (self.files)(contents) {
                project.write(&format!("{}/{path}", self.folder), &text);
            }
            project.config.migrations = vec![SqlSource::Files(self.folder.into())];

            let credentials =
                Credentials { database: format!("case{index}"), ..server.postgres.credentials() };
            let Credentials { database, user, password } = &credentials;
            server.app.run(&format!("create database {database} strategy file_copy")).await;
            let url = format!("postgres://{user}:{password}@127.0.0.1:5432/{database}?sslmode=disable");
            let mut spec = ViewSpec::new(Image::host(&[]));
            let mount =
                |at, folder: PathBuf| Mount::new(at, MountSource::Private(vec![folder], Default::default()));
            spec.mounts.push(mount("/tools/node_modules", node_modules.clone()));
            spec.mounts.push(mount("/tools/project", project.dir.path().into()));
            let view = server.sandbox.view(&spec).await.unwrap();
            let command = Command::new(["sh", "-c", &self.command]).cwd("/tools/project");
            let command = command.envs([("URL", &*url), ("HOME", "/tmp"), ("DO_NOT_TRACK", "1")]);
            let (output, ours) = tokio::join!(
                view.output(command, Capture::within(Duration::from_secs(120))),
                project.start()
            );
            let output = output.unwrap();
            let printed = output.stdout.text() + &output.stderr.text();

            let facts = format!("{COLUMNS}; {}", self.ledger);
            let disagreement = match (ours, output.success()) {
                (Ok(ours), true) if *passes => {
                    let real =
                        Connection(sandtest_postgres::connect(&server.sandbox, &credentials).await.unwrap());
                    let (ours, real) = (ours.app.run(&facts).await, real.run(&facts).await);
                    (ours != real).then(|| format!("ours: {ours}\nreal: {real}"))
                }
                (Err(ours), false) if !passes => (!says_the_same(&ours, &printed)).then(|| ours.to_string()),
                (ours, _) => Some(format!("ours: {:?}", ours.err().map(|error| error.to_string()))),
            };
            let describe = |how| format!("{contents:?}\n{how}\nthe tool {}: {printed}", output.exit);
            disagreements.extend(disagreement.map(describe));
        }
        assert!(disagreements.is_empty(), "{}", disagreements.join("\n\n"));
    }
}

/// Whether our error has the last words of the tool's.
fn says_the_same(ours: &Error, printed: &str) -> bool {
    match ours {
        Error::Script(failure) => printed.contains(&failure.message),
        Error::Unusable { problem, .. } if problem.contains(" says: ") => {
            printed.contains(&problem[problem.len() - 30..])
        }
        Error::Unusable { problem, .. } => problem.contains("byte-order mark"),
        _ => false,
    }
}

/// Numbers the files, unless a file's first line is `@NAME`.
fn numbered(contents: &[String]) -> Vec<(String, String)> {
    let file =
        |(text, number): (&String, _)| match text.strip_prefix('@').and_then(|text| text.split_once('\n')) {
            Some((name, text)) => (name.to_owned(), text.to_owned()),
            None => (format!("00{number}_it's.sql"), text.clone()),
        };
    contents.iter().zip(1..).map(file).collect()
}

#[tokio::test]
async fn dbmate() {
    let (up, bare, down) = ("-- migrate:up\n", "-- migrate:up transaction:false\n", "\n-- migrate:down\n");
    let cases = cases![
        true => [
            "-- a note\r\n-- migrate:up\r\n{ENUM}\r\n-- migrate:down\r\ndrop table t;",
            "{up}{NEW_VALUE}{down}",
            "{up}{USE_OF_VALUE}; lock t; create temp table passing ();{down}",
            "{bare}{INDEX}{down}",
            "{up}drop table passing; alter table schema_migrations enable row level security{down}",
            "{up}{NO_SEARCH_PATH}{down}",
            "@views.sql\nnot SQL",
            "@9.sql\n{up}{down}"
        ],
        false => ["{up}{ENUM}{down}", "{up}{NEW_VALUE}; {USE_OF_VALUE}{down}"],
        false => ["{up}{ENUM}{down}", "{up}{INDEX}{down}"],
        false => ["{bare}{ENUM}{INDEX}{down}"],
        false => ["{up}{NO_SEARCH_PATH}{down}", "{up}{ENUM}{down}"],
        false => ["{up}create schema s; set search_path = s{down}"],
        false => ["{up}begin; {ENUM} commit;{down}"],
        false => ["{up}\\set a 1{down}"],
        false => ["{up}{down}", "@001_b.sql\n{up}{down}"],
        false => ["{up}{ENUM}{down}{bare}{INDEX}{down}"],
        false => ["{up}{ENUM}"],
        false => ["{up}{down}{down}"],
        false => ["{up}{down}", "{ENUM}"],
        false => ["{ENUM}\n{up}{down}"],
        false => ["\u{feff}{up}{down}"],
    ];
    let command = "../node_modules/@dbmate/*/bin/dbmate --url \"$URL\" -d db --no-dump-schema migrate".into();
    let ledger = "select * from public.schema_migrations order by 1";
    RealTool { folder: "db", command, ledger, files: numbered }.agrees_on(cases).await;
}

#[tokio::test]
async fn supabase() {
    let cases = cases![
        true => [
            "\u{feff}-- a note\r\n{ENUM};\r\n{INDEX};\r\nselect ';\\', $a$;$a$; {NO_SEARCH_PATH}\r\n-- the end\r\n",
            "{NEW_VALUE}; vacuum t; {USE_OF_VALUE}; create temp table passing ();",
            "begin; lock t; commit; drop table passing;\ncreate function f() returns int begin atomic select 1; end",
            "-- pg-delta: transaction=false\nalter type mood add value 'a'; select 'a'::mood",
            "",
            "@notes.sql\nnot SQL"
        ],
        false => ["{ENUM}", "{NEW_VALUE}; {USE_OF_VALUE}"],
        false => ["{ENUM} savepoint a;"],
        false => ["{ENUM}", "lock t"],
        false => ["{ENUM} reindex schema public;"],
        false => ["begin; {ENUM} {INDEX}; commit;"],
        false => ["{ENUM}\n\\set a 1\n"],
        false => ["{ENUM}", "@001_b.sql\n"],
    ];
    let command = "../node_modules/.bin/supabase migration up --yes --remote=\"$URL\"".into();
    let ledger = "select * from supabase_migrations.schema_migrations order by 1";
    RealTool { folder: "supabase/migrations", command, ledger, files: numbered }.agrees_on(cases).await;
}

async fn drizzle(package: &str, ledger: &'static str, files: fn(&[String]) -> Vec<(String, String)>) {
    let next = "--> statement-breakpoint\n";
    let cases = cases![
        true => [
            "{ENUM}{next}create temp table passing () on commit drop;\r\n",
            "drop table passing;{next}{NEW_VALUE};{next}commit;{next}{USE_OF_VALUE};{next}{INDEX};{next}",
            "{NO_SEARCH_PATH}"
        ],
        false => ["{ENUM} commit; begin;", "{NEW_VALUE}", "{USE_OF_VALUE}"],
        false => ["{ENUM}", "{INDEX}"],
        false => ["{NO_SEARCH_PATH}", "{ENUM}"],
    ];
    let command = format!(
        "node -e \"const db = require('{package}/node-postgres').drizzle(process.env.URL);
         require('{package}/node-postgres/migrator').migrate(db, {{ migrationsFolder: 'drizzle' }})
         .then(() => process.exit(0), error => {{ console.log(error.cause.message); process.exit(1) }})\""
    );
    RealTool { folder: "drizzle", command, ledger, files }.agrees_on(cases).await;
}

#[tokio::test]
async fn drizzle_with_a_journal() {
    drizzle("drizzle-orm", "select * from drizzle.__drizzle_migrations order by 1", |contents| {
        let entries =
            (0..contents.len()).map(|index| format!(r#"{{"tag": "{index}_a", "when": 17{index}}}"#));
        let journal = format!(r#"{{"entries": [{}]}}"#, Vec::from_iter(entries).join(", "));
        let files = contents.iter().enumerate().map(|(index, text)| (format!("{index}_a.sql"), text.clone()));
        files.chain([("meta/_journal.json".into(), journal)]).collect()
    })
    .await;
}

#[tokio::test]
async fn drizzle_with_subfolders() {
    let ledger = "select id, hash, created_at, name from drizzle.__drizzle_migrations order by 1";
    drizzle("drizzle-orm-1", ledger, |contents| {
        let files = |(index, text): (usize, &String)| {
            let folder = format!("2025123123595{index}_a");
            [
                (format!("{folder}/migration.sql"), text.clone()),
                (format!("{folder}/snapshot.json"), "{}".into()),
            ]
        };
        contents.iter().enumerate().flat_map(files).collect()
    })
    .await;
}
