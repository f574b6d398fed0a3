//! A pod as plain data, and the manifest that asks for it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use sandtest_spec::config::Kubernetes;
use sandtest_wire::agent::pod::CgroupLimits;
use sandtest_wire::agent::{NAME_SERVER, User};
use serde_json::{Value, json};

use crate::upload;

/// The volume that every pod has, for the agent and whatever else is sandtest's own.
pub const OWN_FOLDER: &str = "/sandtest";

const SHARED_MEMORY: &str = "/dev/shm";

pub(crate) const HELPER: &str = "helper";
pub(crate) const SANDBOX: &str = "sandbox";
pub(crate) const LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "sandtest");
/// Tells `prune` when nobody can be waiting for a pod any more.
pub(crate) const START_SECONDS: &str = "sandtest/start-seconds";

/// Everything that a pod is made of.
#[derive(Clone, Debug)]
pub struct PodConfig {
    /// The user's choices.
    pub settings: Kubernetes,
    /// The sandbox's image.
    pub image: String,
    /// Its host name.
    pub hostname: String,
    /// Who everything in it runs as. Never root.
    pub user: User,
    /// Its writable places, outermost first. The image itself is read-only.
    pub volumes: Vec<Volume>,
    /// Its resource limits.
    pub ceilings: CgroupLimits,
    /// Outside ports that the agent catches.
    pub ports: Vec<u16>,
    /// A gzip-compressed tar file on the host, to unpack in [`OWN_FOLDER`].
    pub agent_archive: PathBuf,
    /// The command that then runs the agent.
    pub agent: Vec<String>,
}

/// An `emptyDir`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Where it appears.
    pub path: PathBuf,
    /// A second path where it appears.
    pub alias: Option<PathBuf>,
    /// What it is.
    pub medium: Medium,
}

/// How a [`Volume`] keeps its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// On the node's disk.
    Disk,
    /// On the node's disk, and writable only through [`Volume::writable_mount`].
    ReadOnly,
    /// In memory, with a size limit in bytes.
    Memory(Option<u64>),
}

impl Volume {
    /// Where the volume with this index is filled, if it is read-only.
    pub fn writable_mount(index: usize) -> PathBuf {
        Path::new(OWN_FOLDER).join(format!("volumes/{index}"))
    }
}

impl PodConfig {
    /// Each container ends by itself unless its client connects within `connect_timeout`.
    pub(crate) fn manifest(&self, name: &str, connect_timeout: Duration) -> serde_json::Result<Pod> {
        let Self { settings, user, .. } = self;
        let connect_timeout = connect_timeout.as_secs().to_string();
        // The agent, Postgres and what set-up built are all compiled for this machine's architecture.
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let mut node_selector = json!({ "kubernetes.io/os": "linux", "kubernetes.io/arch": architecture });
        settings.node_selector.iter().for_each(|(label, value)| node_selector[label] = json!(value));

        let helper_image = settings.helper_image.as_ref().unwrap_or(&self.image);
        let helper_command = ["sh", "-c", upload::WAIT, "sh", &connect_timeout].map(String::from);
        let mut helper = self.container(HELPER, helper_image, &helper_command, self.helper_mounts());
        helper["stdin"] = json!(true);
        let serve =
            ["serve".to_owned(), connect_timeout].into_iter().chain(self.ports.iter().map(u16::to_string));
        let serve: Vec<_> = self.agent.iter().cloned().chain(serve).collect();
        let mut sandbox = self.container(SANDBOX, &self.image, &serve, self.sandbox_mounts());
        // A library that the image preloads may not be compatible with the agent's C library.
        sandbox["env"] = json!([{ "name": "LD_PRELOAD", "value": "" }]);

        serde_json::from_value(json!({
            "metadata": {
                "name": name,
                "labels": { LABEL.0: LABEL.1 },
                "annotations": { START_SECONDS: settings.start_timeout.as_secs().to_string() },
            },
            "spec": {
                "initContainers": [helper],
                "containers": [sandbox],
                "volumes": self.empty_dirs(),
                "hostname": self.hostname,
                "dnsPolicy": "None",
                "dnsConfig": { "nameservers": [NAME_SERVER] },
                "restartPolicy": "Never",
                "activeDeadlineSeconds": settings.deadline.as_secs().max(1),
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "nodeSelector": node_selector,
                "runtimeClassName": settings.runtime_class,
                "imagePullSecrets": Value::from_iter(settings.pull_secrets.iter().map(|name| json!({ "name": name }))),
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": user.uid,
                    "runAsGroup": user.gid,
                    "seccompProfile": { "type": "RuntimeDefault" },
                    "sysctls": [{ "name": "net.ipv4.ip_unprivileged_port_start", "value": "0" }],
                },
            },
        }))
    }

    /// The mount point of each volume that lies inside another, beneath the outer one's writable mount. The
    /// helper container creates them, since the container runtime would make root their owner.
    pub(crate) fn nested_mount_points(&self) -> impl Iterator<Item = PathBuf> {
        self.volumes.iter().enumerate().flat_map(|(inner, volume)| {
            let mut outer = self.volumes[..inner].iter().enumerate().rev();
            let enclosing =
                outer.find_map(|(index, outer)| Some((index, volume.path.strip_prefix(&outer.path).ok()?)));
            enclosing.map(|(index, relative)| Volume::writable_mount(index).join(relative))
        })
    }

    fn container(&self, name: &str, image: &str, command: &[String], mounts: Vec<Value>) -> Value {
        let CgroupLimits { memory, millicores } = self.ceilings;
        let limits = [
            memory.map(|bytes| ("memory", bytes.to_string())),
            millicores.map(|cpu| ("cpu", format!("{cpu}m"))),
        ];
        // Kubernetes would expand `$(NAME)`, and halve `$$`.
        let command: Vec<_> = command.iter().map(|word| word.replace('$', "$$")).collect();
        json!({
            "name": name,
            "image": image,
            "imagePullPolicy": image.contains('@').then_some("IfNotPresent"),
            "command": command,
            "workingDir": "/",
            "volumeMounts": mounts,
            "resources": { "limits": Value::from_iter(limits.into_iter().flatten()) },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": { "drop": ["ALL"] },
                // A write that no reset could undo must fail.
                "readOnlyRootFilesystem": true,
            },
        })
    }

    fn empty_dirs(&self) -> Vec<Value> {
        let others = self.volumes.iter().enumerate().map(|(index, volume)| {
            let kind = match volume.medium {
                Medium::Disk | Medium::ReadOnly => json!({}),
                Medium::Memory(size) => {
                    json!({ "medium": "Memory", "sizeLimit": size.map(|size| size.to_string()) })
                }
            };
            json!({ "name": volume_name(index), "emptyDir": kind })
        });
        // The runtime's own /dev/shm has 64 MiB, which Postgres's parallel queries outgrow.
        let shared_memory = json!({ "name": "shm", "emptyDir": { "medium": "Memory" } });
        others.chain([json!({ "name": "sandtest", "emptyDir": {} }), shared_memory]).collect()
    }

    fn helper_mounts(&self) -> Vec<Value> {
        let volumes =
            (0..self.volumes.len()).map(|index| mount(index, &Volume::writable_mount(index), false));
        [own_mount()].into_iter().chain(volumes).collect()
    }

    fn sandbox_mounts(&self) -> Vec<Value> {
        let mut mounts = vec![own_mount()];
        if self.volumes.iter().all(|volume| volume.path != Path::new(SHARED_MEMORY)) {
            mounts.push(json!({ "name": "shm", "mountPath": SHARED_MEMORY }));
        }
        for (index, Volume { path, alias, medium }) in self.volumes.iter().enumerate() {
            let read_only = *medium == Medium::ReadOnly;
            mounts.extend([path].into_iter().chain(alias).map(|path| mount(index, path, read_only)));
            mounts.extend(read_only.then(|| mount(index, &Volume::writable_mount(index), false)));
        }
        mounts
    }
}

fn volume_name(index: usize) -> String {
    format!("folder-{index}")
}

fn own_mount() -> Value {
    json!({ "name": "sandtest", "mountPath": OWN_FOLDER })
}

fn mount(index: usize, path: &Path, read_only: bool) -> Value {
    json!({ "name": volume_name(index), "mountPath": path.to_string_lossy(), "readOnly": read_only })
}
