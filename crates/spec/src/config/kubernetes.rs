//! `[kubernetes]`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Image;
use super::network::parse_port;
use crate::Invalid;
use crate::node::{Node, Result, parse_timeout};
use crate::schema::{Key, boolean, duration, integer, key, list, map, string, strings, text};

pub(super) const KEYS: &[Key] = &[
    key("context", "The kubeconfig's context; by default its current one", string),
    key("namespace", "Where the pods go; by default the context's", string),
    key("helper_image", "An image with sh and tar; by default the sandbox's own", string),
    key("runtime_class", "The pods' runtimeClassName", string),
    key("node_selector", "Labels that a node must have", || map(text())),
    key("pull_secrets", "The Secrets that nodes pull images with", strings),
    key("ports", "More outside ports to catch", || list(integer())),
    key("wait_for_nodes", "Whether a pod that fits on no node waits for one", boolean),
    key("start_timeout", "How long a pod may take to start; 10m by default", duration),
    key("deadline", "How long a pod may live; 4h by default", duration),
];

/// Where and how pods run, when the backend is `kubernetes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Kubernetes {
    /// The kubeconfig's context; `None` means its current one, or the cluster that we run in.
    pub context: Option<String>,
    /// The namespace of the pods; `None` means that of the context.
    pub namespace: Option<String>,
    /// An image with `sh` and `tar`, which receives the agent; `None` means the sandbox's own.
    pub helper_image: Option<String>,
    /// The pods' `runtimeClassName`.
    pub runtime_class: Option<String>,
    /// Labels that a node must have.
    pub node_selector: BTreeMap<String, String>,
    /// The names of the Secrets that nodes pull images with.
    pub pull_secrets: Vec<String>,
    /// Outside ports to catch, beyond the usual ones and those that `allow` names.
    pub ports: Vec<u16>,
    /// Whether a pod that fits on no node waits for one, as an autoscaler needs.
    pub wait_for_nodes: bool,
    /// How long a pod may take to start.
    pub start_timeout: Duration,
    /// How long a pod may live.
    pub deadline: Duration,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            context: None,
            namespace: None,
            helper_image: None,
            runtime_class: None,
            node_selector: BTreeMap::new(),
            pull_secrets: Vec::new(),
            ports: Vec::new(),
            wait_for_nodes: false,
            start_timeout: Duration::from_mins(10),
            deadline: Duration::from_hours(4),
        }
    }
}

impl Kubernetes {
    pub(super) fn read(node: &Node) -> Result<Self> {
        let table = node.table(KEYS)?;
        let default = Self::default();
        let name = |node: &Node| node.parse(parse_name);
        let duration = |node: &Node| node.parse(parse_timeout);
        Ok(Self {
            context: table.optional("context", Node::non_blank_text)?,
            namespace: table.optional("namespace", name)?,
            helper_image: table.optional("helper_image", |node| node.parse(parse_reference))?,
            runtime_class: table.optional("runtime_class", name)?,
            node_selector: table.or_default("node_selector", labels)?,
            pull_secrets: table.or_default("pull_secrets", |node| node.each(name))?,
            ports: table.or_default("ports", |node| node.each(|node| node.parse(parse_port)))?,
            wait_for_nodes: table.or_default("wait_for_nodes", Node::bool)?,
            start_timeout: table.optional("start_timeout", duration)?.unwrap_or(default.start_timeout),
            deadline: table.optional("deadline", duration)?.unwrap_or(default.deadline),
        })
    }
}

fn labels(node: &Node) -> Result<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for entry in node.entries()? {
        if entry.value.is_map() {
            let help = "put a label with a dot in its name in quotes";
            return Err(entry.value.expected("a label's value").help(help));
        }
        labels.insert(entry.key.to_string(), entry.value.scalar()?.to_owned());
    }
    Ok(labels)
}

fn parse_name(text: &str) -> Result<String, Invalid> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_plain)
            && part.ends_with(is_plain)
            && part.chars().all(|c| is_plain(c) || c == '-')
    };
    if text.len() <= 253 && text.split('.').all(is_part) {
        return Ok(text.to_owned());
    }
    Err(Invalid::new(format!("`{text}` is not a name in Kubernetes"))
        .help("use lower-case letters and digits, with `-` or `.` between them"))
}

fn parse_reference(text: &str) -> Result<String, Invalid> {
    match text.parse() {
        Ok(Image::Registry(reference)) => Ok(reference),
        _ => Err(Invalid::new(format!("`{text}` is not an image that a cluster can pull"))
            .help("write a reference such as `busybox:1.37`")),
    }
}
