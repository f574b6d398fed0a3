//! A real MySQL in a sandbox.

mod client;
mod history;
mod query;
mod scripts;
mod settings;

use std::collections::BTreeSet;
use std::path::Path;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use sandtest_logging::LogIgnored;
use sandtest_resource::sql_files::LEDGERS;
use sandtest_sandbox::{Command, Mount, MountSource, Sandbox, View};
use sandtest_server::{Driver, Error, Kind, LogLine, Result, Script, Site, SqlTracer};
use sandtest_spec::config::{self, Mysql as Settings, Server, SqlSource};

use self::client::{connect, failure, identifier};
pub use self::query::{Outcome, execute};
pub use self::scripts::check_files;
pub use self::settings::check_settings;

const INIT_FILE: &str = "/tmp/init.sql";
const ZONES: &str = "/tmp/zoneinfo";
const SYSTEM_SCHEMAS: &str = "('information_schema', 'mysql', 'performance_schema', 'sys')";

/// The driver of `[mysql]`.
pub struct Mysql(pub config::Mysql);

impl Mysql {
    /// The `mysql` program, which stops at the first error.
    fn client(site: &Site, user: &str, database: &str) -> Command {
        let options = ["--no-defaults", "--batch", "--binary-mode", "--default-character-set=utf8mb4"];
        let login = [("socket", Settings::SOCKET), ("user", user), ("database", database)];
        let login = login.map(|(name, value)| format!("--{name}={value}"));
        site.command("bin/mysql", options.map(String::from).into_iter().chain(login))
    }
}

#[async_trait]
impl Driver for Mysql {
    fn kind(&self) -> Kind {
        Kind {
            name: Settings::NAME,
            title: Settings::TITLE,
            port: Settings::PORT,
            packages: &["mysql-server", "mysql-client", "tzdata", "tzcode"],
            relay: None,
        }
    }

    fn settings(&self) -> &Server {
        &self.0.server
    }

    fn commands(&self, site: &Site) -> Vec<Command> {
        vec![site.command("bin/mysqld", settings::arguments(&self.0, site))]
    }

    async fn probe(&self, sandbox: &Sandbox) -> Result<()> {
        let mut connection = connect(sandbox, None).await?;
        connection.query_drop(history::leave_out_our_statements()).await.map_err(failure)?;
        connection.disconnect().await.map_err(failure)
    }

    fn identity(&self) -> Vec<String> {
        [&self.0.database, &self.0.user, &self.0.password].map(String::clone).into()
    }

    fn cache_key(&self) -> Vec<String> {
        self.0.settings.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    fn socket_folder(&self) -> Option<Mount> {
        let folder = Path::new(Settings::SOCKET).parent()?;
        Some(Mount::new(folder, MountSource::Shared(Settings::NAME.into())))
    }

    async fn initialise(&self, view: &View, site: &Site) -> Result<()> {
        let admin =
            format!("CREATE USER {0};\nGRANT ALL ON *.* TO {0} WITH GRANT OPTION;\n", Settings::ADMIN);
        view.files().write(INIT_FILE, admin.as_bytes()).await?;
        let mut command = site.command("bin/mysqld", settings::arguments(&self.0, site));
        command.argv.extend(["--initialize-insecure".into(), format!("--init-file={INIT_FILE}")]);
        settings::check_start(&self.0, view.output(command, Site::capture(None)).await?)
    }

    async fn provision(&self, view: &View, site: &Site) -> Result<()> {
        let mut connection = connect(view.sandbox(), None).await?;
        connection.query_drop(settings::accounts(&self.0)).await.map_err(failure)?;
        connection.disconnect().await.map_err(failure)?;
        // As in the official image. Without these, `CONVERT_TZ` gives NULL for a zone's name.
        // They are compiled again, since MySQL reads only the part of a zone's file that slim files leave empty.
        let rules = site.prefix.join("share/zoneinfo/tzdata.zi").display().to_string();
        let compile = site.command("bin/zic", ["-b", "fat", "-d", ZONES, &rules]);
        Error::check("zic", view.output(compile, Site::capture(None)).await?)?;
        let zones = site.command("bin/mysql_tzinfo_to_sql", [ZONES]);
        let zones = Error::check("mysql_tzinfo_to_sql", view.output(zones, Site::capture(None)).await?)?;
        let load = view
            .output(Self::client(site, Settings::ADMIN, "mysql"), Site::capture(Some(zones.stdout.bytes)));
        Error::check("loading the time zones", load.await?).map(drop)
    }

    /// Until an account has logged in once, a client without TLS must fetch the server's public key, which many
    /// refuse to do. Whether they could connect would so depend on which service came first.
    async fn prepare(&self, view: &View, site: &Site) -> Result<()> {
        for user in BTreeSet::from(["root", &self.0.user]) {
            let client = Self::client(site, user, "mysql").envs([("MYSQL_PWD", &self.0.password)]);
            // The data of a long-lived stack may have another password by now.
            Error::check("logging in", view.output(client, Site::capture(None)).await?).log_ignored();
        }
        Ok(())
    }

    fn sources(&self) -> [&[SqlSource]; 2] {
        [&self.0.migrations, &self.0.seed]
    }

    fn read(&self, item: &str, dir: &Path, root: &Path) -> Result<Vec<Script>> {
        scripts::read(item, dir, root)
    }

    async fn apply(&self, view: &View, site: &Site, script: &Script) -> Result<()> {
        let client =
            Self::client(site, &self.0.user, &self.0.database).envs([("MYSQL_PWD", &self.0.password)]);
        scripts::check(script, view.output(client, Site::capture(Some(script.contents.clone()))).await?)
    }

    /// Any row may, but for those in which a tool notes the migrations that it has applied.
    async fn may_hold_time(&self, sandbox: &Sandbox) -> Result<bool> {
        let search = async |connection: &mut mysql_async::Conn| {
            let tables = format!(
                "SELECT table_schema, table_name FROM information_schema.tables \
                 WHERE table_type = 'BASE TABLE' AND table_schema NOT IN {SYSTEM_SCHEMAS}"
            );
            let mut searches = vec![
                "SELECT 1 FROM information_schema.events".to_owned(),
                "SELECT 1 FROM information_schema.partitions WHERE partition_name IS NOT NULL".to_owned(),
            ];
            for (schema, table) in connection.query::<(String, String), _>(tables).await? {
                if !LEDGERS.iter().any(|ledger| ledger.eq_ignore_ascii_case(&table)) {
                    searches.push(format!("SELECT 1 FROM {}.{}", identifier(&schema), identifier(&table)));
                }
            }
            for search in searches {
                if connection.query_first::<u8, _>(search + " LIMIT 1").await?.is_some() {
                    return Ok(true);
                }
            }
            Ok::<_, mysql_async::Error>(false)
        };
        search(&mut connect(sandbox, None).await?).await.map_err(failure)
    }

    async fn is_busy(&self, sandbox: &Sandbox) -> Result<bool> {
        let working = "SELECT 1 FROM performance_schema.threads WHERE processlist_command IN ('Query', 'Execute') \
                       AND processlist_id <> CONNECTION_ID() LIMIT 1";
        Ok(connect(sandbox, None).await?.query_first::<u8, _>(working).await.map_err(failure)?.is_some())
    }

    fn read_log(&self, line: &str) -> LogLine {
        // The log has its own times.
        match line.split_once("Z ").and_then(|(_, rest)| rest.split_once(' ')) {
            Some((_, text)) if text.starts_with('[') => LogLine::Text(text.to_owned()),
            _ => LogLine::Text(line.to_owned()),
        }
    }

    fn sql_tracer(&self) -> Option<Box<dyn SqlTracer>> {
        Some(Box::<history::History>::default())
    }
}
