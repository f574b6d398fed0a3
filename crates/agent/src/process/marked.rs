//! Telling one view's processes from another's where there is no namespace to go by.
//!
//! The mark is a value of `RLIMIT_RSS`. Linux no longer applies that limit, and a process passes it on
//! however it forks, detaches or changes its environment.

use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, Rlimit};
use sandtest_wire::agent::{Fault, Spawn, ViewId};

use super::Processes;
use super::pump::Started;
use super::spawn::Placement;
use crate::sys;

/// Large enough to mean "unlimited" to a program that does read the limit.
const FIRST_MARK: u64 = 1 << 62;

impl Processes {
    /// Starts a command beside the agent, as the agent's own user.
    pub(crate) fn spawn_marked(&self, view: ViewId, spawn: &Spawn) -> Result<Started, Fault> {
        if spawn.limits.iter().any(|limit| limit.resource.eq_ignore_ascii_case("rss")) {
            return Err(Fault::new("limit `rss`", "a pod uses it to tell processes apart"));
        }
        let mark = Some(FIRST_MARK + view.0);
        let limit = Some((Resource::Rss, Rlimit { current: mark, maximum: mark }));
        self.spawn_in(&Placement { dev: Path::new("/dev"), namespaces: &[], limit }, spawn)
    }

    pub(crate) async fn end_all_marked(&self, view: ViewId, grace: Duration) -> Result<(), Fault> {
        self.end_all(|pid| sys::hard_rss_limit(pid) == Some(FIRST_MARK + view.0), grace).await
    }
}
