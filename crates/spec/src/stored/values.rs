//! The stored form of the values in the configuration's tables.

use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::config::{
    Allow, Backend, Env, HostPattern, Image, Mount, OpenApi, Origins, Preset, Publish, Ready, Reset, Run,
    SetupStep, SqlSource, Unstubbed, Writes,
};
use crate::template::{Part, Reference, Template};
use crate::{Pattern, Span, stored_as};

stored_as! {
    Backend => StoredBackend,
    Image => StoredImage,
    Writes => StoredWrites,
    Mount => StoredMount,
    Origins => StoredOrigins,
    Run => StoredRun,
    Ready => StoredReady,
    Preset => StoredPreset,
    SqlSource => StoredSqlSource,
    Allow => StoredAllow,
    HostPattern => StoredHostPattern,
    Publish => StoredPublish,
    Reset => StoredReset,
    Unstubbed => StoredUnstubbed,
    OpenApi => StoredOpenApi,
    Env => StoredEnv,
    Template => StoredTemplate,
    Part => StoredPart,
    Reference => StoredReference,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Backend", rename_all = "lowercase")]
enum StoredBackend {
    Namespace,
    Microvm,
    Kubernetes,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Image")]
enum StoredImage {
    Host,
    Registry(String),
    Layout { dir: PathBuf, tag: Option<String> },
    Folder(PathBuf),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Writes")]
enum StoredWrites {
    Private,
    Shared,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Mount")]
struct StoredMount {
    host: PathBuf,
    guest: PathBuf,
    read_only: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origins")]
struct StoredOrigins(IndexMap<String, Span>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Run")]
enum StoredRun {
    Shell(String),
    Args(Vec<String>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Ready")]
enum StoredReady {
    AtOnce,
    Port,
    Http(String),
    Log(Pattern),
    Run(Run),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Preset")]
enum StoredPreset {
    Supabase,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SqlSource")]
enum StoredSqlSource {
    Files(String),
    Command(SetupStep),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Allow")]
enum StoredAllow {
    Public,
    HostLoopback(u16),
    Host(HostPattern),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HostPattern")]
struct StoredHostPattern {
    host: String,
    subdomains: bool,
    port: Option<u16>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Publish")]
struct StoredPublish {
    host_port: Option<u16>,
    port: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Reset")]
enum StoredReset {
    Database,
    Restart,
    None,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Unstubbed")]
enum StoredUnstubbed {
    Near,
    Fail,
    Report,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "OpenApi")]
enum StoredOpenApi {
    File(PathBuf),
    Served(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Env")]
struct StoredEnv(IndexMap<String, Template>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Template")]
struct StoredTemplate {
    parts: Vec<Part>,
    span: Span,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Part")]
enum StoredPart {
    Text(String),
    Reference(Reference),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Reference")]
enum StoredReference {
    Variable(String),
    Host { name: String, default: Option<String> },
}
