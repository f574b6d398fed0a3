//! Refusing what a backend cannot do, and making up for what it can do only in another way.

use std::path::Path;

use sandtest_sandbox::{Mount, MountSource, Writes};
use sandtest_spec::config::{self, Allow, Config, HostPattern, Image};
use sandtest_spec::{Diagnostic, Stub};

use crate::{Error, Plan, Result, Variables};

/// Refuses the keys that the backend cannot honour, before anything is fetched.
pub(crate) fn check(plan: &Plan) -> Result<()> {
    let (capabilities, options, config) = (plan.capabilities(), plan.sandbox_options(), &plan.config);
    options.check_built()?;
    let checks = [
        (capabilities.is_local, check_image as fn(&Plan) -> Result<(), Refusal>),
        (capabilities.mounts_host_files, check_writes),
        (capabilities.catches_any_destination, check_hosts),
        (capabilities.catches_any_destination, check_ports),
    ];
    let mut needed = checks.into_iter().filter(|(is_capable, _)| !is_capable);
    needed.try_for_each(|(_, check)| check(plan)).map_err(|Refusal { key, what, help }| {
        Error::at(config, &key, format!("{} cannot {what}", capabilities.noun), &help)
    })
}

/// A key of the configuration, what it asks for, and what to do instead.
struct Refusal {
    key: String,
    what: String,
    help: String,
}

fn refuse(key: impl Into<String>, what: impl Into<String>, help: impl Into<String>) -> Result<(), Refusal> {
    Err(Refusal { key: key.into(), what: what.into(), help: help.into() })
}

fn check_image(plan: &Plan) -> Result<(), Refusal> {
    let help =
        "a node pulls its images: set `image` under [sandbox], or pass `--image`, to one in a registry";
    match &plan.config.sandbox.image {
        Image::Registry(_) => Ok(()),
        image => refuse("sandbox.image", format!("run `image = \"{image}\"`"), help),
    }
}

fn check_writes(plan: &Plan) -> Result<(), Refusal> {
    let (sandbox, noun) = (&plan.config.sandbox, plan.capabilities().noun);
    let help = |remedy: &str| format!("{noun} gets copies, and its writes never come back; {remedy}");
    if sandbox.writes == Some(config::Writes::Shared) {
        let help = help("set `writes = \"private\"` under [sandbox]");
        return refuse("sandbox.writes", "have `writes = \"shared\"`", help);
    }
    let Some(mount) = sandbox.mounts.iter().find(|mount| !mount.read_only) else { return Ok(()) };
    refuse(
        "sandbox.mounts",
        format!("write to the host through {}", mount.guest.display()),
        help("add `:ro`"),
    )
}

fn check_hosts(plan: &Plan) -> Result<(), Refusal> {
    let Config { network, secrets, .. } = &plan.config;
    let allowed = network.allow.iter().filter_map(|allow| match allow {
        Allow::Host(pattern) => Some(("network.allow".to_owned(), pattern)),
        Allow::Public | Allow::HostLoopback(_) => None,
    });
    let trusted = secrets.iter().flat_map(|(name, secret)| {
        secret.hosts.iter().map(move |pattern| (format!("secrets.{name}.hosts"), pattern))
    });
    let is_literal = |(_, pattern): &(String, &HostPattern)| pattern.address().is_some();
    let Some((key, pattern)) = allowed.chain(trusted).find(is_literal) else { return Ok(()) };
    refuse(key, format!("reach the literal address {pattern}"), by_name_only(plan))
}

/// A server that listens on every address would get the calls that are meant for the outside.
fn check_ports(plan: &Plan) -> Result<(), Refusal> {
    let caught = plan.sandbox_options().declared_ports;
    let mut ports = plan.config.services.iter().filter_map(|(name, service)| Some((name, service.port?)));
    let Some((name, port)) = ports.find(|(_, port)| caught.contains(port)) else { return Ok(()) };
    let what = format!("both serve port {port} and catch outgoing calls to it");
    refuse(format!("services.{name}.port"), what, "choose another port")
}

fn by_name_only(plan: &Plan) -> String {
    format!("{} catches connections by name only; give the host a name", plan.capabilities().noun)
}

/// Refuses a stub that no call from the sandbox could reach.
pub(crate) fn check_stubs(plan: &Plan, stubs: &[Stub]) -> Result<()> {
    let capabilities = plan.capabilities();
    if capabilities.catches_any_destination {
        return Ok(());
    }
    let caught = plan.sandbox_options().declared_ports;
    for (stub, route) in stubs.iter().filter_map(|stub| Some((stub, stub.request.as_ref()?))) {
        let (what, help) = match (route.address(), route.port()) {
            (Some(address), _) => (format!("the literal address {address}"), by_name_only(plan)),
            (_, Some(port)) if !caught.contains(&port) => {
                (format!("port {port}"), format!("add `ports = [{port}]` under [kubernetes]"))
            }
            _ => continue,
        };
        let problem =
            Diagnostic::new(format!("{} cannot catch calls to {what}", capabilities.noun), stub.span.clone());
        return Err(Error::Invalid(problem.help(help).into()));
    }
    Ok(())
}

/// Turns each host folder into a copy, for a backend that cannot mount them.
pub(crate) fn copy_host_folders(mounts: &mut [Mount]) {
    for mount in mounts {
        if let MountSource::Host(folder) = &mount.source {
            mount.source = MountSource::Private(vec![folder.clone()], Writes::Discard);
        }
    }
}

/// Has git trust a copy of the project. The top folder of a copy belongs to root, and git would refuse it.
pub(crate) fn trust_copied_repository(root: &Path) -> Variables {
    if !root.join(".git").exists() {
        return Variables::new();
    }
    let root = root.display().to_string();
    let variables =
        [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "safe.directory"), ("GIT_CONFIG_VALUE_0", &root)];
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
