//! Which real hosts a sandbox may reach.
//!
//! A destination is checked twice: by name before it is resolved, and then by each address before that is
//! dialled. The first check yields a [`Permit`], and only a `Permit` can resolve and dial.

mod address;
mod permit;
mod setup;

use sandtest_spec::config::{Allow, HOST_LOOPBACK};

use self::address::Scope;
pub(crate) use self::permit::{DialError, Permit};
pub use self::setup::SetupAccess;
use crate::destination::Destination;

/// Which addresses an allowed name may resolve to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reach {
    /// Public addresses only.
    Public,
    /// Private addresses too, but not loopback, link-local or metadata addresses.
    #[default]
    Private,
}

/// The destinations that are allowed. The default allows none.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    allow: Vec<Allow>,
    reach: Reach,
    /// Whether every name is allowed, as for set-up.
    open: bool,
    /// The caller's own proxies and mirrors, which are allowed at any address.
    trusted: Vec<Destination>,
}

impl Policy {
    /// The policy of an `allow` list. `reach` applies to the hosts that the list names; the entry `public`
    /// only ever allows public addresses.
    pub fn new(allow: &[Allow], reach: Reach) -> Self {
        Self { allow: allow.to_vec(), reach, ..Self::default() }
    }

    /// Checks a destination by its name and port alone.
    pub(crate) fn permit(&self, destination: &Destination) -> Option<Permit> {
        let host_port =
            destination.host == HOST_LOOPBACK && self.allow.contains(&Allow::HostLoopback(destination.port));
        let named = |allow: &Allow| matches!(allow, Allow::Host(hosts) if destination.is_among(hosts));
        if host_port || self.trusted.contains(destination) {
            Some(Permit::new(destination.clone(), Scope::Local))
        } else if self.open || self.allow.iter().any(named) {
            self.permit_as_if_named(destination)
        } else if self.allow.contains(&Allow::Public) && !destination.is_internal() {
            Some(Permit::new(destination.clone(), Scope::Public))
        } else {
            None
        }
    }

    /// The permit that `destination` would have if `allow` named its host. The host's loopback gets none.
    pub(crate) fn permit_as_if_named(&self, destination: &Destination) -> Option<Permit> {
        let nearest = match self.reach {
            Reach::Public => Scope::Public,
            Reach::Private => Scope::Private,
        };
        if destination.is_internal() { None } else { Some(Permit::new(destination.clone(), nearest)) }
    }

    /// Why a destination has no permit, and what would give it one.
    pub(crate) fn refusal(&self, destination: &Destination) -> String {
        match destination.host.as_str() {
            HOST_LOOPBACK if self.open => "set-up cannot reach the host's loopback".to_owned(),
            HOST_LOOPBACK => format!("not allowed; add \"{destination}\" to [network] allow"),
            _ if destination.is_internal() => "no stub matches it".to_owned(),
            _ if destination.address().map(Scope::of) == Some(Scope::Local) => {
                "no stub matches it, and link-local and metadata addresses cannot be allowed".to_owned()
            }
            host => format!(
                "no stub matches it and it is not allowed; add a stub, or \"{host}\" to [network] allow"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of a loopback, a private and a public address `host` may resolve to, if it may be resolved.
    pub(super) fn verdict(policy: &Policy, host: &str, port: u16) -> Option<[bool; 3]> {
        let permit = policy.permit(&Destination::new(host, port))?;
        Some(["127.0.0.1", "10.0.0.1", "1.1.1.1"].map(|address| permit.admits(address.parse().unwrap())))
    }

    fn allowing(entries: &[&str], reach: Reach) -> Policy {
        Policy::new(&Vec::from_iter(entries.iter().map(|entry| entry.parse().unwrap())), reach)
    }

    #[test]
    fn a_name_that_is_not_allowed_gets_no_permit_to_be_resolved() {
        assert_eq!(verdict(&Policy::default(), "example.com", 443), None);
        let policy = allowing(&["example.com", "*.internal", "*.org:80"], Reach::Private);
        assert_eq!(verdict(&policy, "data.example.com", 443), None);
        assert_eq!(verdict(&policy, "example.org", 443), None);
        assert_eq!(verdict(&policy, "stubs.sandtest.internal", 80), None);
        assert_eq!(verdict(&policy, HOST_LOOPBACK, 80), None);
    }

    #[test]
    fn only_a_named_host_may_be_private_and_only_the_host_alias_loopback() {
        let allow = ["public", "db.corp", "host.sandtest.internal:8080"];
        let policy = allowing(&allow, Reach::Private);
        assert_eq!(verdict(&policy, "example.com", 443), Some([false, false, true]));
        assert_eq!(verdict(&policy, "db.corp", 5432), Some([false, true, true]));
        assert_eq!(verdict(&policy, HOST_LOOPBACK, 8080), Some([true; 3]));
        assert_eq!(verdict(&policy, HOST_LOOPBACK, 8081), None);

        let policy = allowing(&allow, Reach::Public);
        assert_eq!(verdict(&policy, "db.corp", 5432), Some([false, false, true]));
    }
}
