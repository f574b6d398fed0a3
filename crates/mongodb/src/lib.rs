//! A real MongoDB in a sandbox. It is a replica set of one, so that transactions and change streams work.

mod client;
mod json;
mod log;

use async_trait::async_trait;
use bson::doc;
use sandtest_sandbox::{Command, Sandbox, View};
use sandtest_server::{Driver, Kind, LogLine, Result, Site};
use sandtest_spec::config::{self, Server, SqlSource};

pub use self::client::{Client, Refusal, Reply};

const REPLICA_SET: &str = "rs0";
/// Each file of the journal would take 100 MB of the sandbox's memory, and the next is made in advance.
const STORAGE_SETTINGS: &str = "log=(prealloc=false,file_max=2MB)";

/// The driver of `[mongodb]`.
pub struct Mongodb(pub config::Mongodb);

#[async_trait]
impl Driver for Mongodb {
    fn kind(&self) -> Kind {
        Kind {
            name: config::Mongodb::NAME,
            title: config::Mongodb::TITLE,
            port: config::Mongodb::PORT,
            packages: &["mongodb"],
            relay: None,
        }
    }

    fn settings(&self) -> &Server {
        &self.0.server
    }

    fn commands(&self, site: &Site) -> Vec<Command> {
        // Every command that is slower than this is logged, which is how they are traced.
        let slow_ms = if self.0.server.trace { "-1" } else { "1000000" };
        let settings = [
            ("dbpath", site.data.as_str()),
            ("port", &site.port.to_string()),
            ("bind_ip", "127.0.0.1"),
            ("replSet", REPLICA_SET),
            ("oplogSize", "64"),
            ("slowms", slow_ms),
            ("wiredTigerCacheSizeGB", "0.25"),
            ("wiredTigerEngineConfigString", STORAGE_SETTINGS),
            ("setParameter", "diagnosticDataCollectionEnabled=false"),
            ("setParameter", "maxLogSizeKB=2"),
        ];
        let settings = settings.map(|(name, value)| format!("--{name}={value}"));
        vec![site.command("bin/mongod", settings.into_iter().chain(["--nounixsocket".into()]))]
    }

    async fn probe(&self, sandbox: &Sandbox) -> Result<()> {
        let mut client = Client::connect(sandbox).await?;
        let state = client.admin(doc! { "isMaster": 1 }).await?;
        if state.get_bool("ismaster").is_ok_and(|is_primary| is_primary) {
            return Ok(());
        }
        if !state.contains_key("setName") {
            let members = [doc! { "_id": 0, "host": format!("localhost:{}", config::Mongodb::PORT) }];
            client
                .admin(doc! { "replSetInitiate": { "_id": REPLICA_SET, "members": members.as_slice() } })
                .await?;
        }
        Err(client::failure("it is not the primary yet"))
    }

    fn cache_key(&self) -> Vec<String> {
        vec![self.0.database.clone()]
    }

    async fn initialise(&self, view: &View, site: &Site) -> Result<()> {
        Ok(view.files().create_dir(&site.data).await?)
    }

    fn sources(&self) -> [&[SqlSource]; 2] {
        [&self.0.migrations, &self.0.seed]
    }

    async fn flush(&self, sandbox: &Sandbox) -> Result<()> {
        Client::connect(sandbox).await?.admin(doc! { "fsync": 1 }).await.map(drop)
    }

    async fn is_busy(&self, sandbox: &Sandbox) -> Result<bool> {
        // A driver's heartbeat and a change stream wait for ever.
        let working = doc! {
            "currentOp": 1, "active": true, "client": { "$exists": true }, "op": { "$ne": "getmore" },
            "appName": { "$ne": sandtest_relay::OWN_CLIENT }, "command.maxAwaitTimeMS": { "$exists": false },
        };
        let reply = Client::connect(sandbox).await?.admin(working).await?;
        Ok(reply.get_array("inprog").is_ok_and(|operations| !operations.is_empty()))
    }

    fn read_log(&self, line: &str) -> LogLine {
        log::read(line)
    }
}
