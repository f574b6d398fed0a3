//! An object store in a sandbox that speaks S3's protocol. It is a real MinIO server.

mod client;

use async_trait::async_trait;
use sandtest_relay::Protocol;
use sandtest_sandbox::{Command, Sandbox};
use sandtest_server::{Driver, Kind, Result, Site};
use sandtest_spec::config::{self, Server};

pub use self::client::{Client, Object, http_client, presign};

/// The driver of `[s3]`.
pub struct S3(pub config::S3);

#[async_trait]
impl Driver for S3 {
    fn kind(&self) -> Kind {
        Kind {
            name: config::S3::NAME,
            title: config::S3::TITLE,
            port: config::S3::PORT,
            packages: &["minio-server"],
            relay: Some(Protocol::S3),
        }
    }

    fn settings(&self) -> &Server {
        &self.0.server
    }

    fn commands(&self, site: &Site) -> Vec<Command> {
        let domains = [self.0.aws_domains(), vec!["localhost".into()]].concat().join(",");
        let variables = [
            ("MINIO_BROWSER", "off"),
            // Without this, it refuses a data folder on the same disk as the system's.
            ("MINIO_CI_CD", "on"),
            ("MINIO_DOMAIN", &domains),
            ("MINIO_ROOT_PASSWORD", &self.0.secret_access_key),
            ("MINIO_ROOT_USER", &self.0.access_key_id),
            ("MINIO_UPDATE", "off"),
        ];
        let address = format!("127.0.0.1:{}", site.port);
        vec![
            site.command("bin/minio", ["server", "--quiet", "--address", &address, &site.data])
                .envs(variables),
        ]
    }

    /// The buckets are made at each start, so that a stack whose data is kept gets those that are added.
    async fn probe(&self, sandbox: &Sandbox) -> Result<()> {
        let client = Client::new(sandbox, &self.0);
        client.check_ready().await?;
        for bucket in &self.0.buckets {
            client.create_bucket(bucket).await?;
        }
        Ok(())
    }
}
