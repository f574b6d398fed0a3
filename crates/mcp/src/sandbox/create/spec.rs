//! Converts the arguments that describe a sandbox to its plan.

use std::path::PathBuf;

use sandtest_spec::Config;
use sandtest_stack::Plan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mounts::{self, Mount};
use super::network::{Network, Secret};
use super::patches::{self, Change, Patch};
use super::root::{self, Rootfs};
use super::{Defaults, Opaque, take_either};
use crate::call::Call;
use crate::failure::{Failure, Result};
use crate::sandbox::Labels;
use crate::sandbox::command::Rlimit;

const SCRIPTS: &str = "/.msb/scripts";

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    /// An OCI reference, oci:DIR[:TAG], a folder, or by default `host`: this machine's programs
    image: Option<String>,
    rootfs: Option<Rootfs>,
    #[serde(flatten)]
    flat_resources: Resources,
    resources: Resources,
    workdir: Option<String>,
    env: Option<Labels>,
    hostname: Option<String>,
    entrypoint: Option<Vec<String>>,
    volumes: Option<Vec<Mount>>,
    mounts: Option<Vec<Mount>>,
    /// Changes to make to the image's files
    patches: Option<Vec<Patch>>,
    process: Process,
    network: Network,
    secrets: Option<Vec<Secret>>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Resources {
    #[schemars(range(min = 1))]
    cpus: Option<u16>,
    #[schemars(range(min = 128))]
    memory_mib: Option<u32>,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
struct Process {
    workdir: Option<String>,
    shell: Option<String>,
    env: Option<Labels>,
    labels: Option<Labels>,
    entrypoint: Option<Vec<String>>,
    user: Option<String>,
    /// Programs to put on PATH, by name
    scripts: Option<Labels>,
    rlimits: Option<Vec<Rlimit>>,
    init: Option<Opaque>,
}

/// A sandbox that has passed the policy checks and is ready to start.
pub(super) struct PreparedSandbox {
    pub plan: Plan,
    pub patches: Vec<Change>,
    pub defaults: Defaults,
}

impl Spec {
    pub fn take_labels(&mut self) -> Labels {
        self.process.labels.take().unwrap_or_default()
    }

    pub async fn prepare(mut self, call: &Call) -> Result<PreparedSandbox> {
        let (process, resources, flat_resources) =
            (&mut self.process, &mut self.resources, &mut self.flat_resources);
        if process.init.is_some() {
            return Err(Failure::unsupported("`process.init`", "start it with sandbox_exec_start"));
        }
        let mut plan = Plan::new(Config::new(&call.settings.cwd));
        let Plan { config, options, .. } = &mut plan;
        options.without_project = true;
        options.workdir = take_either(&mut process.workdir, &mut self.workdir).map(PathBuf::from);
        options.user = process.user.take();
        options.hostname = self.hostname.take();
        for (argument, list) in [("volumes", &mut self.volumes), ("mounts", &mut self.mounts)] {
            options.mounts.extend(mounts::convert(call, argument, list.take().unwrap_or_default())?);
        }
        config.env = [self.env.take(), process.env.take()].into_iter().flatten().flatten().collect();
        config.sandbox.cpus = take_either(&mut resources.cpus, &mut flat_resources.cpus).map(f64::from);
        config.sandbox.memory = take_either(&mut resources.memory_mib, &mut flat_resources.memory_mib)
            .map(|mib| u64::from(mib) << 20);
        self.network.take_into(&mut plan)?;
        self.secrets.take().into_iter().flatten().try_for_each(|secret| secret.add_to(&mut plan))?;

        let scripts = process.scripts.take().unwrap_or_default();
        let defaults = Defaults {
            shell: process.shell.take(),
            rlimits: process.rlimits.take().unwrap_or_default(),
            scripts_folder: (!scripts.is_empty()).then(|| SCRIPTS.to_owned()),
        };
        let mut patches = patches::convert(call, self.patches.take().unwrap_or_default())?;
        for (name, script) in scripts {
            patches.push(Change::script(SCRIPTS, &name, script)?);
        }
        // Check the plan first, so that no image is pulled for a sandbox that will be refused.
        let mut plan = call.confine(plan).await?;
        root::take_into(call, &mut self.rootfs, &mut self.image, &mut plan).await?;
        call.warn_of_unused("", &self);
        Ok(PreparedSandbox { plan, patches, defaults })
    }
}
