//! Tries each thing that a stack needs from the machine, for real.

mod backends;

use std::fs;
use std::time::Duration;

use crate::{
    Capture, Command, Error, Fault, Image, Interception, Layer, Limits, Options, Project, ProjectWrites,
    Sandbox, ViewSpec, Writes, remedy,
};
use futures_util::future::BoxFuture;
use sandtest_store::{Progress, Store};
use serde::Serialize;

use sandtest_spec::Config;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const STORE_FIX: &str = "point SANDTEST_HOME at a folder that you own, on a disk with free space";
const FILTER_FIX: &str =
    "load the kernel's nftables modules: sudo modprobe -a nf_tables nft_chain_nat nft_redir";
const LIMIT_FIX: &str =
    "run sandtest in a cgroup of its own: systemd-run --user --scope -p Delegate=yes sandtest ...";
const CONTAINER_LIMIT_FIX: &str =
    "a container's cgroups are read-only; limit the container itself, or its machine";

/// How one check went.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What was tried.
    pub check: String,
    /// How it went.
    pub status: Health,
    /// What was seen.
    pub detail: String,
    /// What to do about it, unless all is well.
    pub fix: Option<String>,
}

/// How bad a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// It works.
    Ok,
    /// Stacks run, but do less.
    Warning,
    /// No stack can run.
    Fault,
}

impl Finding {
    fn ok(check: &str, detail: impl ToString) -> Self {
        Self { check: check.to_owned(), status: Health::Ok, detail: detail.to_string(), fix: None }
    }

    fn not_ok(status: Health, check: &str, detail: impl ToString, fix: impl ToString) -> Self {
        Self { status, fix: Some(fix.to_string()), ..Self::ok(check, detail) }
    }

    fn refused(check: &str, error: Error) -> Self {
        let fault = match error {
            Error::Unavailable(fault) | Error::Refused(fault) => fault,
            other => Fault::new("use the sandbox", other),
        };
        Self::not_ok(Health::Fault, check, &fault, remedy(&fault))
    }
}

/// Runs the checks in order and stops at a fault, since each depends on those before it. The checks for the
/// backend of `config` come last.
pub fn examine<'a>(config: &'a Config, progress: &'a Progress) -> BoxFuture<'a, Vec<Finding>> {
    Box::pin(async {
        let mut findings = Vec::new();
        let fault = check_all(config, progress, &mut findings).await.err();
        findings.extend(fault);
        findings
    })
}

async fn check_all(config: &Config, progress: &Progress, findings: &mut Vec<Finding>) -> Result<(), Finding> {
    let store = Store::open().map_err(store_fault)?;
    findings.push(Finding::ok("store", store.cache_dir().display()));

    let limits = Limits { memory: Some(1 << 30), cpus: Some(1.0), processes: Some(1000) };
    let options = Options { limits, ..Options::default() };
    let sandbox =
        Sandbox::start(&store, &options).await.map_err(|error| Finding::refused("namespaces", error))?;
    findings
        .push(Finding::ok("namespaces", "user, PID, mount, network, IPC and UTS, with /proc and a loopback"));

    let scratch = store.scratch().map_err(store_fault)?;
    let checked = check_views(&sandbox, scratch.path(), findings).await;
    sandbox.close().await;
    checked?;

    findings.push(match sandbox.interception() {
        Interception::Everything => Finding::ok("interception", "every outgoing TCP connection is caught"),
        Interception::DeclaredPorts { reason } => {
            let detail = format!("stubs and `allow` work only by name and on declared ports: {reason}");
            Finding::not_ok(Health::Warning, "interception", detail, FILTER_FIX)
        }
    });
    let limit_fix = if crate::namespace::is_in_container() { CONTAINER_LIMIT_FIX } else { LIMIT_FIX };
    findings.extend(sandbox.limits().iter().map(|limit| {
        let check = format!("{} limit", limit.kind);
        match &limit.not_in_force {
            None => Finding::ok(&check, "in force when asked for"),
            Some(reason) => {
                Finding::not_ok(Health::Warning, &check, format!("not in force: {reason}"), limit_fix)
            }
        }
    }));
    backends::check(config, &store.reporting_to(progress), findings).await
}

/// Replaces a project's folder twice: with writes thrown away, and with writes kept in the store.
async fn check_views(
    sandbox: &Sandbox,
    scratch: &std::path::Path,
    findings: &mut Vec<Finding>,
) -> Result<(), Finding> {
    let path = scratch.join("project");
    fs::create_dir_all(path.join("folder/inside")).map_err(store_fault)?;
    for writes in [Writes::Discard, Writes::Keep(Layer::at(scratch.join("layer")))] {
        let project = Project {
            path: path.clone(),
            hide: Vec::new(),
            writes: ProjectWrites::Private(writes),
            only_at_workspace: false,
        };
        let spec = ViewSpec { project: Some(project), ..ViewSpec::new(Image::host_system()) };
        let view = sandbox.view(&spec).await.map_err(|error| Finding::refused("overlays", error))?;
        let replace = Command::shell("rm -r folder && mkdir folder && test ! -e folder/inside");
        let output = view.output(replace, Capture::within(COMMAND_TIMEOUT)).await;
        let output = output.map_err(|error| Finding::refused("commands", error))?;
        if !output.success() {
            let fault = Fault::new("replace a folder on an overlay", output.stderr.text().trim());
            return Err(Finding::refused("overlays", fault.into()));
        }
    }
    findings.push(Finding::ok("overlays", "writes can be thrown away, and kept in the store"));
    findings.push(Finding::ok("commands", "they run in a nested user namespace, under a seccomp filter"));
    Ok(())
}

fn store_fault(error: impl ToString) -> Finding {
    Finding::not_ok(Health::Fault, "store", error, STORE_FIX)
}
