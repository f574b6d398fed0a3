//! The limits that a pod asks for, and which of them hold.

use sandtest_wire::agent::pod::CgroupLimits;

use crate::{Limit, LimitKind, Limits};

pub(super) fn ceilings(limits: &Limits) -> CgroupLimits {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small positive number")]
    let millicores = limits.cpus.map(|cpus| (cpus * 1000.0).round() as u64);
    CgroupLimits { memory: limits.memory, millicores }
}

/// A node may accept a limit and not apply it, so only what the agent's own cgroup shows counts.
pub(super) fn statuses(limits: &Limits, shown: CgroupLimits) -> Vec<Limit> {
    const UNSEEN: &str = "the pod asks for it, but its cgroup does not show it";
    let asked = ceilings(limits);
    let status = |kind, asked: Option<u64>, shown: Option<u64>| {
        let in_force = shown.is_some_and(|shown| Some(shown) <= asked);
        asked.map(|_| Limit { kind, not_in_force: (!in_force).then(|| UNSEEN.to_owned()) })
    };
    let processes = limits.processes.map(|_| Limit {
        kind: LimitKind::Processes,
        not_in_force: Some("only a node's `podPidsLimit` can set it for a pod".to_owned()),
    });
    let memory = status(LimitKind::Memory, asked.memory, shown.memory);
    [memory, status(LimitKind::Cpus, asked.millicores, shown.millicores), processes]
        .into_iter()
        .flatten()
        .collect()
}
