//! Checks each access to the host that a call or a `sandtest.toml` asks for, so that an agent cannot widen
//! its own access.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandtest_runner::FileAccess;
use sandtest_sandbox::Capabilities;
use sandtest_spec::config::{Allow, Backend, Config, Env, Image, Overrides, SANDBOX_VARIABLES};
use sandtest_spec::{Loader, Stub, StubTemplate, Variables};
use sandtest_stack::{MountSource, Plan};
use sandtest_store::Store;
use serde_json::json;

use crate::Settings;
use crate::call::Call;
use crate::failure::{Code, Failure, Result};
use crate::settings::SecretGrant;

const OPEN_PRIVATE_NETWORK: &str = "set SANDTEST_MCP_PRIVATE_NETWORK=1";

impl Call {
    /// Refuses a plan that needs more access to the host than the owner allows.
    pub async fn admit(&self, plan: &Plan) -> Result<()> {
        let plan = plan.clone();
        self.blocking(move |call| call.settings.admit(&plan, &call.store)).await
    }

    /// After a private address was refused, warns which setting would allow it. The stack's own error cannot,
    /// because the stack does not know the server's settings.
    pub fn suggest_private_network(&self, failure: &Failure) {
        if !self.settings.private_network && failure.cause == Some(sandtest_stack::Code::PrivateAddress) {
            self.warn(format!("the host's private network is closed; {}", remedy(OPEN_PRIVATE_NETWORK)));
        }
    }

    /// Applies the server's backend and network settings to `plan`, and then checks it.
    pub async fn confine(&self, mut plan: Plan) -> Result<Plan> {
        plan.apply(Overrides { backend: self.settings.backend, ..Overrides::default() }, &self.settings.cwd);
        plan.options.public_only = !self.settings.private_network;
        self.admit(&plan).await?;
        Ok(plan)
    }
}

impl Settings {
    /// Resolves the links in `path`, and fails if the result is outside the allowlist. The path need not
    /// exist.
    pub(crate) fn host_path(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = self.cwd.join(path);
        let real = resolve(&path)
            .map_err(|error| Failure::new(format!("cannot find {} on the host: {error}", path.display())))?;
        let Some(roots) = &self.host_paths else { return Ok(real) };
        if roots.iter().any(|root| real.starts_with(root)) {
            return Ok(real);
        }
        let wider: Vec<_> = roots.iter().chain([&real]).map(|root| root.to_string_lossy()).collect();
        let remedy = remedy(&format!("set {}={}", self.host_paths_variable, wider.join(":")));
        let message = format!("the host path {} is outside the allowlist; {remedy}", real.display());
        Err(Failure::with_code(Code::HostPathDenied, message)
            .details(json!({ "path": real.to_string_lossy() })))
    }

    /// Opens a file that a test or a stub names.
    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        File::open(self.host_path(path).map_err(|failure| io::Error::other(failure.message))?)
    }

    pub(crate) fn file_access(self: &Arc<Self>) -> FileAccess {
        let settings = self.clone();
        FileAccess::restricted_by(move |path| {
            settings.host_path(path).map(drop).map_err(|failure| failure.message)
        })
    }

    /// Loads the stubs file that `config` names.
    pub(crate) fn configured_stubs(self: &Arc<Self>, config: &Config) -> Result<Vec<StubTemplate>> {
        let Some(file) = &config.network.stubs else { return Ok(Vec::new()) };
        self.host_path(file)?;
        Ok(Loader::new(&config.dir, |path: &Path| self.open(path)).stubs(file, config)?)
    }

    /// Fills in the stubs' variables, and checks the files that the stubs then name.
    pub(crate) fn admit_stubs(
        self: &Arc<Self>,
        stubs: &[StubTemplate],
        variables: &sandtest_stack::Variables,
    ) -> Result<Vec<Stub>> {
        let variables: Variables =
            variables.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
        stubs.iter().map(|stub| Ok(self.file_access().check_stub(stub.resolve(&variables)?)?)).collect()
    }

    fn admit(self: &Arc<Self>, plan: &Plan, store: &Store) -> Result<()> {
        let Plan { config, options, .. } = plan;
        let root = plan.root(store)?;
        host_paths(plan).chain(&root).try_for_each(|path| self.host_path(path).map(drop))?;
        self.admit_backend(config.sandbox.backend)?;
        self.admit_variables(config)?;
        self.admit_ports(plan)?;
        if !self.private_network && options.ports.iter().any(|port| !port.host.ip().is_loopback()) {
            let what = "publishing a port beyond the host's loopback";
            return Err(denied(what, OPEN_PRIVATE_NETWORK));
        }
        let stubs = self.configured_stubs(config)?;
        if !stubs.is_empty() {
            self.admit_stubs(&stubs, &variables_before_start(config)?)?;
        }
        Ok(())
    }

    /// If the owner chose a backend, only that one is allowed, even for sandboxes that others created.
    /// Otherwise only local backends are.
    fn admit_backend(&self, backend: Backend) -> Result<()> {
        let is_allowed = match self.backend {
            Some(chosen) => chosen == backend,
            None => Capabilities::of(backend).is_local,
        };
        if !is_allowed {
            return Err(denied(&format!("the {backend} backend"), &format!("pass `--backend {backend}`")));
        }
        Ok(())
    }

    fn admit_variables(&self, config: &Config) -> Result<()> {
        let mut names = config.env_tables().flat_map(Env::host_names);
        if let Some(name) = names.find(|&name| !self.host_variables.iter().any(|allowed| allowed == name)) {
            let what = format!("reading `${{host:{name}}}`");
            return Err(denied(&what, &format!("add {name} to SANDTEST_MCP_HOST_VARIABLES")));
        }
        for (name, secret) in &config.secrets {
            for host in &secret.hosts {
                if !self.secrets.contains(&SecretGrant { name: name.clone(), host: host.clone() }) {
                    let what = format!("sending the secret {name} to {host}");
                    return Err(denied(&what, &format!("add {name}@{host} to SANDTEST_MCP_SECRETS")));
                }
            }
        }
        Ok(())
    }

    fn admit_ports(&self, Plan { config, options, .. }: &Plan) -> Result<()> {
        let dialled = config.network.allow.iter().filter_map(|allow| match allow {
            Allow::HostLoopback(port) => Some(*port),
            Allow::Public | Allow::Host(_) => None,
        });
        let published = config.network.publish.iter().map(|publish| publish.host_port.unwrap_or(0));
        let mut ports = dialled.chain(published).chain(options.ports.iter().map(|port| port.host.port()));
        let Some(port) = ports.find(|port| !self.host_ports.contains(port)) else { return Ok(()) };
        let what = match port {
            0 => "publishing on a free port of the host".to_owned(),
            port => format!("using port {port} of the host"),
        };
        Err(denied(&what, &format!("add {port} to SANDTEST_MCP_HOST_PORTS")))
    }
}

/// The host paths that a plan names, other than its project root. SQL files are not listed, because they must
/// be inside the project.
fn host_paths(Plan { config, options, file, .. }: &Plan) -> impl Iterator<Item = &PathBuf> {
    let binds = options.mounts.iter().filter_map(|mount| match &mount.source {
        MountSource::Host(path) => Some(path),
        MountSource::Volume(_) | MountSource::Memory(_) => None,
    });
    let mounts = config.sandbox.mounts.iter().map(|mount| &mount.host);
    let env_files = config.services.values().filter_map(|service| service.env_file.as_ref());
    let own_images = config.services.values().filter_map(|service| Some(&service.image.as_ref()?.source));
    let images = own_images.chain([&config.sandbox.image]).filter_map(image_folder);
    file.iter().chain(images).chain(binds).chain(mounts).chain(env_files)
}

/// Where on the host an image is read from, unless it is pulled.
pub(crate) fn image_folder(image: &Image) -> Option<&PathBuf> {
    match image {
        Image::Layout { dir, .. } | Image::Folder(dir) => Some(dir),
        Image::Host | Image::Registry(_) => None,
    }
}

/// The variables that stubs may use, except those that depend on the image, which is not available before the
/// start.
fn variables_before_start(config: &Config) -> Result<sandtest_stack::Variables> {
    const UNKNOWN: &str = "\0";
    let mut base = config.variables();
    base.extend(config.secrets.keys().map(|name| (name.clone(), name.clone())));
    base.extend(SANDBOX_VARIABLES.map(|name| (name.to_owned(), UNKNOWN.to_owned())));
    let mut variables = config.environment(base, &Env::default(), &|name| std::env::var(name).ok())?;
    variables.retain(|_, value| !value.contains(UNKNOWN));
    Ok(variables)
}

/// `path` with its links resolved. Trailing components may be missing, but a dangling link is an error.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name))
            if error.kind() == io::ErrorKind::NotFound && !parent.join(name).is_symlink() =>
        {
            Ok(resolve(parent)?.join(name))
        }
        (real, ..) => real,
    }
}

fn denied(what: &str, change: &str) -> Failure {
    Failure::with_code(Code::HostAccessDenied, format!("{what} is not allowed; {}", remedy(change)))
}

fn remedy(change: &str) -> String {
    format!("to allow it, the user can {change} in this MCP server's registration")
}
