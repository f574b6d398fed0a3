//! What is different about a stack in a Kubernetes pod.

use std::path::Path;

use sandtest_sandbox::{Mount, MountSource, Sandbox, Writes};
use sandtest_spec::config::{self, Allow, Backend, HostPattern, Image};
use sandtest_spec::{Diagnostic, Stub};
use sandtest_store::Progress;

use crate::resolved::Resolved;
use crate::{Error, Plan, Record, Result, Variables};

const STARTS: u32 = 3;
const BY_NAME: &str = "a pod catches connections by name only; give the host a name";
const NO_WAY_BACK: &str = "a pod gets copies, and its writes never come back";
pub(crate) const KEEPS_NOTHING: &str = "a pod keeps nothing once it ends, so each `up` starts afresh";

impl Plan {
    pub(crate) fn is_in_pod(&self) -> bool {
        self.config.sandbox.backend == Backend::Kubernetes
    }

    /// For the sandboxes in which what is cached is built. That is done once, here, for all pods.
    pub(crate) fn workshop_options(&self) -> sandtest_sandbox::Options {
        let options = self.sandbox_options();
        match self.is_in_pod() {
            true => sandtest_sandbox::Options { backend: sandtest_sandbox::Backend::Namespace, ..options },
            false => options,
        }
    }
}

impl Record {
    /// Fails if stopping the stack would lose its files.
    pub fn check_keeps_files(&self) -> Result<()> {
        if !self.plan.is_in_pod() {
            return Ok(());
        }
        let name = &self.name;
        Err(Error::Usage(format!(
            "`{name}` is in a pod, whose files cannot be kept; `sandtest down` deletes it with its files and database"
        )))
    }
}

/// Refuses the keys that a pod cannot honour, before anything is fetched.
pub(crate) fn check(plan: &Plan) -> Result<()> {
    if !plan.is_in_pod() {
        return Ok(());
    }
    sandtest_sandbox::cluster::check_built()?;
    let config = &plan.config;
    let refuse = |key: &str, what: String, help: &str| {
        Err(Error::at(config, key, format!("a pod cannot {what}"), help))
    };
    if !matches!(config.sandbox.image, Image::Registry(_)) {
        let help =
            "a node pulls its images: set `image` under [sandbox], or pass `--image`, to one in a registry";
        return refuse("sandbox.image", format!("run `image = \"{}\"`", config.sandbox.image), help);
    }
    if config.sandbox.writes == Some(config::Writes::Shared) {
        let help = format!("{NO_WAY_BACK}; set `writes = \"private\"` under [sandbox]");
        return refuse("sandbox.writes", "have `writes = \"shared\"`".into(), &help);
    }
    if let Some(mount) = config.sandbox.mounts.iter().find(|mount| !mount.read_only) {
        let what = format!("write to the host through {}", mount.guest.display());
        return refuse("sandbox.mounts", what, &format!("{NO_WAY_BACK}; add `:ro`"));
    }
    let allowed = config.network.allow.iter().filter_map(|allow| match allow {
        Allow::Host(pattern) => Some(("network.allow".to_owned(), pattern)),
        Allow::Public | Allow::HostLoopback(_) => None,
    });
    let trusted = config.secrets.iter().flat_map(|(name, secret)| {
        secret.hosts.iter().map(move |pattern| (format!("secrets.{name}.hosts"), pattern))
    });
    let is_literal = |(_, pattern): &(String, &HostPattern)| pattern.address().is_some();
    if let Some((key, pattern)) = allowed.chain(trusted).find(is_literal) {
        return refuse(&key, format!("reach the literal address {pattern}"), BY_NAME);
    }
    // A server on every address would get the calls that are meant for the outside.
    let mut services = config
        .services
        .iter()
        .filter_map(|(name, service)| Some((format!("services.{name}.port"), service.port?)));
    let caught = plan.sandbox_options().declared_ports;
    match services.find(|(_, port)| caught.contains(port)) {
        Some((key, port)) => refuse(
            &key,
            format!("both serve port {port} and catch outgoing calls to it"),
            "choose another port",
        ),
        None => Ok(()),
    }
}

/// Refuses a stub that no call from a pod could reach.
pub(crate) fn check_stubs(plan: &Plan, stubs: &[Stub]) -> Result<()> {
    if !plan.is_in_pod() {
        return Ok(());
    }
    let caught = plan.sandbox_options().declared_ports;
    for (stub, route) in stubs.iter().filter_map(|stub| Some((stub, stub.request.as_ref()?))) {
        let (what, help) = match (route.address(), route.port()) {
            (Some(address), _) => (format!("the literal address {address}"), BY_NAME.to_owned()),
            (_, Some(port)) if !caught.contains(&port) => {
                (format!("port {port}"), format!("add `ports = [{port}]` under [kubernetes]"))
            }
            _ => continue,
        };
        let problem = Diagnostic::new(format!("a pod cannot catch calls to {what}"), stub.span.clone());
        return Err(Error::Invalid(problem.help(help).into()));
    }
    Ok(())
}

/// The pods that one stack has lost before it was ready.
#[derive(Default)]
pub(crate) struct Losses(u32);

impl Losses {
    /// Whether a start that failed with `error` is to be repeated, which it then reports.
    pub fn allow_another(&mut self, plan: &Plan, error: &Error, progress: &Progress) -> bool {
        self.0 += 1;
        let is_loss = plan.is_in_pod() && matches!(error, Error::Sandbox(sandtest_sandbox::Error::Lost(_)));
        let allowed = is_loss && self.0 < STARTS;
        if allowed {
            progress.message(format!("warning: {error}; starting another"));
        }
        allowed
    }
}

/// A sandbox on this machine to migrate a pod's database in.
pub(crate) async fn build_sandbox(resolved: &Resolved) -> Result<Option<Sandbox>> {
    if !resolved.plan.is_in_pod() || resolved.postgres.is_none() {
        return Ok(None);
    }
    Ok(Some(Sandbox::start(&resolved.store, &resolved.plan.workshop_options()).await?))
}

/// A pod gets a copy of a cache folder, with what set-up left in it.
pub(crate) fn copy_caches(mounts: &mut [Mount]) {
    for mount in mounts {
        if let MountSource::Host(folder) = &mount.source {
            mount.source = MountSource::Private(vec![folder.clone()], Writes::Discard);
        }
    }
}

/// The top of an `emptyDir` belongs to root, and git would refuse to work in it.
pub(crate) fn variables(resolved: &Resolved) -> Variables {
    let is_repository = |root: &&Path| resolved.plan.is_in_pod() && root.join(".git").exists();
    let trust = resolved.root.as_deref().filter(is_repository).into_iter().flat_map(|root| {
        let root = root.display().to_string();
        [
            ("GIT_CONFIG_COUNT", "1".into()),
            ("GIT_CONFIG_KEY_0", "safe.directory".into()),
            ("GIT_CONFIG_VALUE_0", root),
        ]
    });
    trust.map(|(name, value)| (name.to_owned(), value)).collect()
}
