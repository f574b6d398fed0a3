//! The stored form of the configuration's tables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::config::{
    Allow, Backend, Config, Env, FileContents, HostPattern, Image, Kubernetes, Mongodb, Mount, Mysql,
    Network, OpenApi, Origins, Overrides, Postgres, Publish, Rabbitmq, Ready, Reset, Run, S3, Sandbox,
    Secret, Service, ServiceImage, SetupStep, Suite, Tests, Unstubbed, Valkey, Writes,
};
use crate::stored_as;

stored_as! {
    Config => StoredConfig,
    Sandbox => StoredSandbox,
    FileContents => StoredFileContents,
    SetupStep => StoredSetupStep,
    Service => StoredService,
    ServiceImage => StoredServiceImage,
    Network => StoredNetwork,
    Secret => StoredSecret,
    Tests => StoredTests,
    Suite => StoredSuite,
    Kubernetes => StoredKubernetes,
    Overrides => StoredOverrides,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Config")]
struct StoredConfig {
    dir: PathBuf,
    sandbox: Sandbox,
    env: Env,
    setup: Vec<SetupStep>,
    postgres: Option<Postgres>,
    mysql: Option<Mysql>,
    mongodb: Option<Mongodb>,
    valkey: Option<Valkey>,
    s3: Option<S3>,
    rabbitmq: Option<Rabbitmq>,
    services: IndexMap<String, Service>,
    network: Network,
    secrets: IndexMap<String, Secret>,
    tests: Tests,
    #[serde(default)]
    suites: IndexMap<String, Suite>,
    #[serde(default)]
    kubernetes: Kubernetes,
    origins: Origins,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Sandbox")]
struct StoredSandbox {
    image: Image,
    #[serde(default)]
    backend: Backend,
    packages: Vec<String>,
    root: Option<PathBuf>,
    writes: Option<Writes>,
    hide: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    files: IndexMap<PathBuf, FileContents>,
    mounts: Vec<Mount>,
    cache: Vec<PathBuf>,
    memory: Option<u64>,
    cpus: Option<f64>,
    processes: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FileContents")]
enum StoredFileContents {
    Text(String),
    CopyOf(PathBuf),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SetupStep")]
struct StoredSetupStep {
    run: Run,
    cwd: PathBuf,
    env: Env,
    timeout: Duration,
    inputs: Option<Vec<String>>,
    postgres: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pass_env: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    portable: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Service")]
struct StoredService {
    run: Option<Run>,
    image: Option<ServiceImage>,
    #[serde(default)]
    hosts: Vec<HostPattern>,
    cwd: PathBuf,
    env: Env,
    env_file: Option<PathBuf>,
    port: Option<u16>,
    #[serde(default, skip_serializing_if = "crate::config::Scheme::is_default")]
    scheme: crate::config::Scheme,
    ready: Ready,
    after: Vec<String>,
    timeout: Duration,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    preload: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    collect: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ServiceImage")]
struct StoredServiceImage {
    source: Image,
    args: Option<Vec<String>>,
    user: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Network")]
struct StoredNetwork {
    allow: Vec<Allow>,
    stubs: Option<PathBuf>,
    publish: Vec<Publish>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Secret")]
struct StoredSecret {
    hosts: Vec<HostPattern>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Tests")]
struct StoredTests {
    files: Vec<String>,
    service: Option<String>,
    reset: Reset,
    #[serde(default = "snapshot")]
    snapshot: bool,
    #[serde(default = "quiet")]
    quiet: Duration,
    #[serde(default)]
    unstubbed: Unstubbed,
    timeout: Duration,
    openapi: Option<OpenApi>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Suite")]
struct StoredSuite {
    run: Run,
    cwd: PathBuf,
    env: Env,
    timeout: Duration,
    junit: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Kubernetes")]
struct StoredKubernetes {
    context: Option<String>,
    namespace: Option<String>,
    helper_image: Option<String>,
    runtime_class: Option<String>,
    node_selector: BTreeMap<String, String>,
    pull_secrets: Vec<String>,
    ports: Vec<u16>,
    wait_for_nodes: bool,
    start_timeout: Duration,
    deadline: Duration,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Overrides")]
struct StoredOverrides {
    image: Option<Image>,
    backend: Option<Backend>,
    postgres: Option<Option<u32>>,
    packages: Vec<String>,
    mounts: Vec<Mount>,
    env: Vec<(String, String)>,
    allow: Vec<Allow>,
    publish: Vec<Publish>,
    memory: Option<u64>,
    cpus: Option<f64>,
    reset: Option<Reset>,
}

fn snapshot() -> bool {
    Tests::default().snapshot
}

fn quiet() -> Duration {
    Tests::default().quiet
}
