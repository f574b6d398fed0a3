//! What differs between backends. Each starts an agent, and gives its stream and a [`BackendHandle`] to
//! [`Sandbox::owned`].

use std::fmt::Debug;
use std::os::fd::BorrowedFd;

use futures_util::future::BoxFuture;
use sandtest_spec::config::Kubernetes;
use sandtest_store::Store;
use sandtest_wire::agent::pod::Overridden;
use sandtest_wire::agent::{ViewId, ViewPlan};
use tracing::{Instrument, debug_span};

use crate::{Derive, Error, Limit, Options, Sandbox, ViewSpec, microvm, namespace};

/// What isolates a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// Linux namespaces, which share the host's kernel.
    #[default]
    Namespace,
    /// A virtual machine with a kernel of its own.
    Microvm,
    /// A pod in a cluster.
    Kubernetes(Box<Kubernetes>),
}

/// A view as its caller describes it.
#[derive(Clone, Copy)]
pub(crate) enum ViewRequest<'a> {
    View(&'a ViewSpec),
    Derived(ViewId, &'a Derive),
}

/// A backend's handle on a running agent. Dropping it ends the sandbox.
pub(crate) trait BackendHandle: Debug + Send + Sync {
    /// The limits that were asked for, and whether each is in force.
    fn limits(&self) -> &[Limit];

    /// What the user should know about how this sandbox runs.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The agent's pidfd, if it runs on this kernel.
    fn process(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Why the agent's stream broke, if that is known.
    fn exit_reason(&self) -> Option<String>;

    /// Why the sandbox was evicted, if the backend can lose it for a reason unrelated to its commands.
    fn eviction(&self) -> BoxFuture<'_, Option<String>> {
        Box::pin(std::future::ready(None))
    }

    /// Builds a view. By default, this plans its mounts and calls [`Self::create_view`].
    fn build_view<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        request: ViewRequest<'a>,
    ) -> BoxFuture<'a, Result<ViewId, Error>> {
        Box::pin(sandbox.mount_view(request))
    }

    /// Makes the host paths in `plan` reachable for the agent, and has the agent apply the plan.
    fn create_view<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        plan: ViewPlan,
    ) -> BoxFuture<'a, Result<ViewId, Error>> {
        Box::pin(sandbox.send_plan(plan))
    }

    /// See [`Sandbox::update_copies`].
    fn update_copies<'a>(
        &'a self,
        _: &'a Sandbox,
        _: &'a ViewSpec,
    ) -> BoxFuture<'a, Result<Vec<Overridden>, Error>> {
        Box::pin(std::future::ready(Err(Error::Backend("only a pod has copies to update".into()))))
    }

    /// Releases what the host provided for a view that the agent has closed.
    fn view_closed(&self, _: ViewId) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(std::future::ready(Ok(())))
    }

    /// Ends the sandbox, and returns once none of its commands runs and nothing of the host's is in use.
    fn end<'a>(&'a self, sandbox: &'a Sandbox) -> BoxFuture<'a, ()>;
}

pub(crate) async fn start(store: &Store, options: &Options) -> Result<Sandbox, Error> {
    let start = async {
        match &options.backend {
            Backend::Namespace => namespace::start(store, options).await,
            Backend::Microvm => microvm::start(store, options).await,
            #[cfg(feature = "kubernetes")]
            Backend::Kubernetes(settings) => Box::pin(crate::pod::start(store, options, settings)).await,
            #[cfg(not(feature = "kubernetes"))]
            Backend::Kubernetes(_) => Err(crate::cluster::not_built()),
        }
    };
    start.instrument(debug_span!("start sandbox")).await
}
