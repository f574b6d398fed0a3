//! Faults on purpose, and the clock: what a test changes around the app, and a reset puts back.

use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use sandtest_sandbox::{DirEntry, FileKind, NetworkFault};

use super::{Engine, State};
use crate::model::SANDBOX;
use crate::{Error, Fault, Result};

/// What the name of a resource's Unix socket ends in during a fault.
const HIDDEN: &str = ".hidden";

impl Engine {
    pub async fn clock_offset(&self) -> Result<SignedDuration> {
        Ok(self.network.egress.clock_offset())
    }

    pub async fn set_clock_offset(&self, offset: SignedDuration) -> Result<()> {
        let state = &mut *self.state.write().await;
        let too_far = |_| Error::Usage("the clock can move by at most 290 years".into());
        let nanoseconds = offset.as_nanos().try_into().map_err(too_far)?;
        state.resources.is_disturbed = true;
        self.sandbox.set_clock_offset(nanoseconds).await.map_err(refusal)?;
        self.network.egress.set_clock_offset(offset);
        self.log.append_text(SANDBOX, &format!("the clock moves to {:.0}", Timestamp::now() + offset));
        Ok(())
    }

    pub async fn apply_fault(&self, target: String, fault: Fault) -> Result<()> {
        let state = &mut *self.state.write().await;
        state.resources.is_disturbed = true;
        if fault == Fault::Kill && self.plan.config.services.contains_key(&target) {
            self.end_network_fault(&target).await?;
            self.services.kill(&target).await?;
        } else if self.is_killed_service(&target) {
            return Err(Error::Usage(format!("`{target}` has been killed; `heal` it first")));
        } else {
            self.apply_network_fault(&target, fault).await?;
        }
        self.log.append_text(SANDBOX, &format!("fault: `{target}` {fault}"));
        if fault != Fault::Reset {
            self.faults.lock().insert(target, fault);
        }
        Ok(())
    }

    /// Returns once a service that was killed is ready again.
    pub async fn heal(&self, target: String) -> Result<()> {
        let State { workspace, .. } = &*self.state.write().await;
        if self.is_killed_service(&target) {
            let after = &self.plan.config.services[&target].after;
            if let Some(other) = after.iter().find(|other| self.is_killed_service(other)) {
                return Err(Error::Usage(format!("`{target}` starts after `{other}`; `heal` that first")));
            }
            let plan = &workspace.mount_plan;
            let own = plan.service_specs.iter().filter(|spec| spec.name == target);
            self.services.start_missing(own, &self.view(), plan.prepared.hidden()).await?;
        }
        self.end_network_fault(&target).await?;
        self.faults.lock().shift_remove(&target);
        self.log.append_text(SANDBOX, &format!("fault: `{target}` is healed"));
        Ok(())
    }

    /// Ends every fault and puts the clock back. The caller starts the services that were killed.
    pub(super) async fn end_faults_and_reset_clock(&self) -> Result<()> {
        let targets = Vec::from_iter(self.faults.lock().keys().cloned());
        for target in targets {
            self.end_network_fault(&target).await?;
        }
        self.faults.lock().clear();
        self.sandbox.set_clock_offset(0).await?;
        self.network.egress.set_clock_offset(SignedDuration::ZERO);
        Ok(())
    }

    /// What a reader of a trace must know, since it may have begun earlier.
    pub(super) fn fault_notes(&self) -> Vec<String> {
        let offset = self.network.egress.clock_offset();
        let clock = (!offset.is_zero())
            .then(|| format!("the clock has been moved, and shows {:.0}", Timestamp::now() + offset));
        let note =
            |(target, fault): (&String, &Fault)| format!("`{target}` {fault}, because of a `fault` step");
        self.faults.lock().iter().map(note).chain(clock).collect()
    }

    async fn apply_network_fault(&self, target: &str, fault: Fault) -> Result<()> {
        let no_port = || Error::Usage(format!("`{target}` is no resource, and no service with a `port`"));
        let port = self.port_of(target).ok_or_else(no_port)?;
        self.check_unix_sockets(target).await?;
        let lasting = match fault {
            Fault::Latency(delay) => Some(NetworkFault::Latency(delay)),
            Fault::Hang => Some(NetworkFault::Hang),
            Fault::Down | Fault::Kill => Some(NetworkFault::Down),
            Fault::Reset => None,
        };
        if lasting.is_some() {
            self.sandbox.set_fault(port, lasting).await.map_err(refusal)?;
            // The next step may fail, and a reset must still end this.
            self.faults.lock().insert(target.to_owned(), fault);
            self.set_unix_sockets_hidden(target, true).await?;
        }
        if matches!(lasting, None | Some(NetworkFault::Down)) {
            self.sandbox.reset_connections(port).await.map_err(refusal)?;
        }
        Ok(())
    }

    async fn end_network_fault(&self, target: &str) -> Result<()> {
        let has_one = self.faults.lock().contains_key(target) && !self.is_killed_service(target);
        let Some(port) = self.port_of(target).filter(|_| has_one) else { return Ok(()) };
        self.set_unix_sockets_hidden(target, false).await?;
        Ok(self.sandbox.set_fault(port, None).await?)
    }

    /// A test whose fault reaches nobody would pass for the wrong reason.
    async fn check_unix_sockets(&self, target: &str) -> Result<()> {
        let Some(folder) = self.socket_folder_of(target) else { return Ok(()) };
        match self.sandbox.connected_unix_sockets().await?.iter().find(|path| path.starts_with(folder)) {
            Some(path) => Err(Error::Usage(format!(
                "a client reaches `{target}` through {}, which a fault cannot affect; have it connect to 127.0.0.1",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    /// Hides a resource's Unix sockets under other names, or puts them back. A client that connects anew for each
    /// request would otherwise go round the fault.
    async fn set_unix_sockets_hidden(&self, target: &str, is_hidden: bool) -> Result<()> {
        let Some(folder) = self.socket_folder_of(target) else { return Ok(()) };
        let files = self.view().files();
        let suffix = if is_hidden { HIDDEN } else { "" };
        for DirEntry { name, metadata } in files.list(folder).await? {
            let wanted = format!("{}{suffix}", name.trim_end_matches(HIDDEN));
            if metadata.kind == FileKind::Other && wanted != name {
                files.rename(folder.join(name), folder.join(wanted)).await?;
            }
        }
        Ok(())
    }

    fn socket_folder_of(&self, name: &str) -> Option<&Path> {
        let folder = self.info.socket_folders.get(name)?;
        (!self.plan.config.services.contains_key(name)).then_some(folder)
    }

    fn is_killed_service(&self, name: &str) -> bool {
        self.faults.lock().get(name) == Some(&Fault::Kill) && self.plan.config.services.contains_key(name)
    }

    fn port_of(&self, name: &str) -> Option<u16> {
        let config = &self.plan.config;
        let of_resource = || Some(config.resources().find(|resource| resource.name == name)?.port);
        config.services.get(name).map_or_else(of_resource, |service| service.port)
    }
}

/// What the agent refuses is the step's failure. Any other error is the stack's.
fn refusal(error: sandtest_sandbox::Error) -> Error {
    match error {
        sandtest_sandbox::Error::Refused(fault) => Error::Usage(fault.to_string()),
        other => other.into(),
    }
}
