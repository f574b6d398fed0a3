//! `[s3]`.

use super::{HostPattern, Resource, Server, hosts, server};
use crate::node::{Node, Result};
use crate::schema::{Key, key, string, strings, text};

pub(super) const KEYS: &[Key] = &[
    server::VERSION,
    key("buckets", "Buckets that exist from the start", strings),
    key("region", "The region that the app is given; us-east-1 by default", string),
    key("access_key_id", "The only key that the server knows; made up by default", text),
    key("secret_access_key", "That key's secret; made up by default", text),
    hosts::KEY,
    server::TRACE,
];
const DEFAULT_REGION: &str = "us-east-1";

/// The stack's object store, which speaks S3's protocol.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3 {
    /// Its version and names.
    pub server: Server,
    /// Buckets that exist from the start.
    pub buckets: Vec<String>,
    /// The value of `AWS_REGION`.
    pub region: String,
    /// The value of `AWS_ACCESS_KEY_ID`.
    pub access_key_id: String,
    /// The value of `AWS_SECRET_ACCESS_KEY`.
    pub secret_access_key: String,
}

impl S3 {
    /// The name of its table, and of its lines in the log.
    pub const NAME: &str = "s3";
    /// Its name in messages.
    pub const TITLE: &str = "S3";
    /// The port that the server listens on inside the sandbox.
    pub const PORT: u16 = 9000;

    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        let key = |name, shortest| table.optional(name, |node| credential(node, shortest));
        Ok(Self {
            server: Server::read(table)?,
            buckets: table.or_default("buckets", |node| node.each(bucket))?,
            region: table.optional("region", region)?.unwrap_or_else(|| DEFAULT_REGION.into()),
            access_key_id: key("access_key_id", 3)?.unwrap_or_else(|| "sandtest".into()),
            secret_access_key: key("secret_access_key", 8)?.unwrap_or_else(|| "made-up-secret".into()),
        })
    }

    /// AWS's own endpoints for this region and the default one. A bucket's name may come before each.
    pub fn aws_domains(&self) -> Vec<String> {
        let regions = [self.region.as_str()]
            .into_iter()
            .chain([DEFAULT_REGION].into_iter().filter(|it| *it != self.region));
        regions
            .map(|region| format!("s3.{region}.amazonaws.com"))
            .chain(["s3.amazonaws.com".into()])
            .collect()
    }

    pub(super) fn resource(&self) -> Resource<'_> {
        let variables = [
            // With an address here, SDKs put the bucket in the path by themselves.
            ("AWS_ENDPOINT_URL_S3", format!("http://127.0.0.1:{}", Self::PORT)),
            ("AWS_REGION", self.region.clone()),
            ("AWS_DEFAULT_REGION", self.region.clone()),
            ("AWS_ACCESS_KEY_ID", self.access_key_id.clone()),
            ("AWS_SECRET_ACCESS_KEY", self.secret_access_key.clone()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ];
        let patterns = |host: String| {
            [false, true].map(|subdomains| HostPattern { host: host.clone(), subdomains, port: None })
        };
        Resource {
            stands_in_for: self.aws_domains().into_iter().flat_map(patterns).collect(),
            ..Resource::new(Self::NAME, Self::TITLE, Self::PORT, &self.server.hosts, variables)
        }
    }
}

fn bucket(node: &Node) -> Result<String> {
    let (name, is_plain) = (node.scalar()?, |c: char| c.is_ascii_lowercase() || c.is_ascii_digit());
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    };
    if (3..=63).contains(&name.len()) && name.split('.').all(is_label) {
        return Ok(name.to_owned());
    }
    Err(node
        .error(format!("`{name}` is not a name for a bucket"))
        .help("use 3 to 63 small letters and digits, with `-` or `.` between them"))
}

fn region(node: &Node) -> Result<String> {
    match node.non_blank_text()? {
        name if name.len() < 64
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') =>
        {
            Ok(name)
        }
        _ => Err(node.expected("a region such as `eu-west-1`")),
    }
}

fn credential(node: &Node, shortest: usize) -> Result<String> {
    match node.non_blank_text()? {
        text if text.len() >= shortest => Ok(text),
        _ => Err(node.error(format!("the server needs at least {shortest} characters here"))),
    }
}
