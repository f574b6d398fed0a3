//! Checks that a plan asks only for what its backend supports, and workarounds for backends that cannot mount
//! host folders.

use std::path::Path;

use sandtest_sandbox::{Mount, MountSource, Writes};
use sandtest_spec::config::{self, Allow, Config, HostPattern, Image};
use sandtest_spec::{Diagnostic, Stub};

use crate::{Error, Plan, Result, Variables};

/// Rejects the configuration keys that the backend does not support, before anything is downloaded.
pub(crate) fn check(plan: &Plan) -> Result<()> {
    let (capabilities, options, config) = (plan.capabilities(), plan.sandbox_options(), &plan.config);
    options.check_built()?;
    check_keys(plan).map_err(|Unsupported { key, what, help }| {
        Error::at(config, &key, format!("{} cannot {what}", capabilities.noun), &help)
    })
}

fn check_keys(plan: &Plan) -> Result<(), Unsupported> {
    let capabilities = plan.capabilities();
    if !capabilities.is_local {
        check_image(plan)?;
    }
    if !capabilities.mounts_host_files {
        check_writes(plan)?;
    }
    if !capabilities.catches_any_destination {
        check_hosts(plan)?;
        check_ports(plan)?;
    }
    Ok(())
}

/// An unsupported configuration key, what it asks for, and what to do instead.
struct Unsupported {
    key: String,
    what: String,
    help: String,
}

fn unsupported(
    key: impl Into<String>,
    what: impl Into<String>,
    help: impl Into<String>,
) -> Result<(), Unsupported> {
    Err(Unsupported { key: key.into(), what: what.into(), help: help.into() })
}

fn check_image(plan: &Plan) -> Result<(), Unsupported> {
    let help =
        "a node pulls its images: set `image` under [sandbox], or pass `--image`, to one in a registry";
    if let Some((name, _)) = plan.config.services.iter().find(|(_, service)| service.image.is_some()) {
        let help = "it has one image; run the service from that, or from `packages`";
        return unsupported(format!("services.{name}.image"), "run a service in an image of its own", help);
    }
    if let Some(resource) = plan.config.resources().find(|resource| resource.needs_host_system) {
        let help = "its start needs this machine's shell; run it as a service from `packages`";
        return unsupported(resource.name, format!("run `[{}]`", resource.name), help);
    }
    match &plan.config.sandbox.image {
        Image::Registry(_) => Ok(()),
        image => unsupported("sandbox.image", format!("run `image = \"{image}\"`"), help),
    }
}

fn check_writes(plan: &Plan) -> Result<(), Unsupported> {
    let (sandbox, noun) = (&plan.config.sandbox, plan.capabilities().noun);
    let help = |remedy: &str| format!("{noun} gets copies, and its writes never come back; {remedy}");
    if sandbox.writes == Some(config::Writes::Shared) {
        let help = help("set `writes = \"private\"` under [sandbox]");
        return unsupported("sandbox.writes", "have `writes = \"shared\"`", help);
    }
    let Some(mount) = sandbox.mounts.iter().find(|mount| !mount.read_only) else { return Ok(()) };
    unsupported(
        "sandbox.mounts",
        format!("write to the host through {}", mount.guest.display()),
        help("add `:ro`"),
    )
}

fn check_hosts(plan: &Plan) -> Result<(), Unsupported> {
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
    unsupported(key, format!("reach the literal address {pattern}"), literal_address_help(plan))
}

/// A service cannot use a port on which outbound calls are intercepted: if it listened on every address, it
/// would receive those calls.
fn check_ports(plan: &Plan) -> Result<(), Unsupported> {
    let caught = plan.sandbox_options().declared_ports;
    let mut ports = plan.config.services.iter().filter_map(|(name, service)| Some((name, service.port?)));
    let Some((name, port)) = ports.find(|(_, port)| caught.contains(port)) else { return Ok(()) };
    let what = format!("both serve port {port} and catch outgoing calls to it");
    unsupported(format!("services.{name}.port"), what, "choose another port")
}

fn literal_address_help(plan: &Plan) -> String {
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
            (Some(address), _) => (format!("the literal address {address}"), literal_address_help(plan)),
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

/// Variables that make git trust a copy of the project. The copy's top folder belongs to root, so git would
/// otherwise refuse it.
pub(crate) fn trust_copied_repository(root: &Path) -> Variables {
    if !root.join(".git").exists() {
        return Variables::new();
    }
    let root = root.display().to_string();
    let variables =
        [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "safe.directory"), ("GIT_CONFIG_VALUE_0", &root)];
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
