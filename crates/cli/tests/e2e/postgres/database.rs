//! A project of SQL files, and its running database.

use std::fs;
use std::path::Path;

use sandtest_postgres::{Definition, Error, Postgres};
use sandtest_resource::{NoCommands, Options, QuickReset};
use sandtest_sandbox::Sandbox;
use sandtest_spec::config::{self, SqlSource};
use sandtest_store::{Progress, Store};
use tempfile::TempDir;
use tokio_postgres::{Client, SimpleQueryMessage};

pub struct Project {
    pub dir: TempDir,
    pub config: config::Postgres,
    pub options: Options,
}

impl Project {
    /// The folder `m` holds the migrations, and `seed.sql` is the seed.
    pub fn new(files: &[(&str, &str)]) -> Self {
        let has = |item: &str| files.iter().any(|(path, _)| Path::new(path).starts_with(item));
        let sources = |item: &str| Vec::from_iter(has(item).then(|| SqlSource::Files(item.into())));
        let seed = has("seed.sql").then(|| sources("seed.sql"));
        let config = config::Postgres { migrations: sources("m"), seed, ..Default::default() };
        let options = Options { snapshots: true, ..Options::default() };
        let project = Self { dir: tempfile::tempdir().unwrap(), config, options };
        files.iter().for_each(|(path, contents)| project.write(path, contents));
        project
    }

    pub fn write(&self, path: &str, contents: &str) {
        let path = self.dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Goes as far as a stack does before its first test.
    pub async fn start(&self) -> Result<Database, Error> {
        let store = Store::at(&crate::support::shared_home()).unwrap();
        let dir = self.dir.path();
        let definition = Definition::new(&self.config, dir, dir, &store, &Progress::silent()).await?;
        let agent = Some(env!("CARGO_BIN_EXE_sandtest").into());
        let sandbox =
            Sandbox::start(&store, &sandtest_sandbox::Options { agent, ..Default::default() }).await?;
        let mut postgres = definition.start(&sandbox, &NoCommands, self.options.clone()).await?;
        assert!(!postgres.seed_came_too_early().await?);
        postgres.seed(&NoCommands).await?;
        postgres.take_baseline().await?;
        let client = sandtest_postgres::connect(&sandbox, &postgres.credentials()).await?;
        Ok(Database { app: Connection(client), postgres, sandbox, definition })
    }
}

pub struct Database {
    /// Stays open through quick resets.
    pub app: Connection,
    pub postgres: Postgres,
    pub sandbox: Sandbox,
    pub definition: Definition,
}

impl Database {
    pub async fn with(schema: &str) -> Self {
        Project::new(&[("m/schema.sql", schema)]).start().await.unwrap()
    }

    pub async fn connect(&self) -> Connection {
        Connection(sandtest_postgres::connect(&self.sandbox, &self.postgres.credentials()).await.unwrap())
    }

    /// Resets, which must work the quick way.
    pub async fn reset(&mut self) {
        assert_eq!(self.postgres.reset(None, false).await.unwrap(), QuickReset::Done);
    }

    /// Resets, which must take a full restore. Returns the reason.
    pub async fn reset_fully(&mut self) -> String {
        let QuickReset::NeedsRestore(reason) = self.postgres.reset(None, false).await.unwrap() else {
            panic!("the quick reset missed a change");
        };
        self.restore().await;
        reason
    }

    pub async fn restore(&mut self) {
        self.restore_to(None).await;
    }

    pub async fn restore_to(&mut self, snapshot: Option<&str>) {
        assert_eq!(self.postgres.restore(snapshot).await.unwrap(), None);
        self.postgres.seed(&NoCommands).await.unwrap();
        self.postgres.take_baseline().await.unwrap();
        self.app = self.connect().await;
    }
}

pub struct Connection(pub Client);

impl Connection {
    /// Rows as `a|b c|d`.
    pub async fn run(&self, sql: &str) -> String {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The error is the SQLSTATE and the message.
    pub async fn try_run(&self, sql: &str) -> Result<String, String> {
        let messages = self.0.simple_query(sql).await.map_err(|error| match error.as_db_error() {
            Some(error) => format!("{} {}", error.code().code(), error.message()),
            None => error.to_string(),
        })?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(
                (0..row.len()).map(|column| row.get(column).unwrap_or("null")).collect::<Vec<_>>().join("|"),
            ),
            _ => None,
        });
        Ok(rows.collect::<Vec<_>>().join(" "))
    }
}
