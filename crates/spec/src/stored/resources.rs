//! The stored form of the resources' tables.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::config::{HostPattern, Mongodb, Mysql, Postgres, Preset, Rabbitmq, S3, Server, SqlSource, Valkey};
use crate::stored_as;

stored_as! {
    Postgres => StoredPostgres,
    Server => StoredServer,
    Mysql => StoredMysql,
    Mongodb => StoredMongodb,
    Valkey => StoredValkey,
    S3 => StoredS3,
    Rabbitmq => StoredRabbitmq,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Postgres")]
struct StoredPostgres {
    version: Option<u32>,
    extensions: Vec<String>,
    preset: Option<Preset>,
    database: String,
    user: String,
    password: String,
    settings: IndexMap<String, String>,
    migrations: Vec<SqlSource>,
    seed: Option<Vec<SqlSource>>,
    #[serde(default)]
    hosts: Vec<HostPattern>,
    #[serde(default = "traced")]
    trace: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Server")]
struct StoredServer {
    version: Option<String>,
    hosts: Vec<HostPattern>,
    trace: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Mysql")]
struct StoredMysql {
    server: Server,
    database: String,
    user: String,
    password: String,
    settings: IndexMap<String, String>,
    migrations: Vec<SqlSource>,
    seed: Vec<SqlSource>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Mongodb")]
struct StoredMongodb {
    server: Server,
    database: String,
    migrations: Vec<SqlSource>,
    seed: Vec<SqlSource>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Valkey")]
struct StoredValkey {
    server: Server,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "S3")]
struct StoredS3 {
    server: Server,
    buckets: Vec<String>,
    region: String,
    access_key_id: String,
    secret_access_key: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rabbitmq")]
struct StoredRabbitmq {
    server: Server,
}

fn traced() -> bool {
    Postgres::default().trace
}
