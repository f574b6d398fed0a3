//! The calls that a [`Stack`](crate::Stack) makes on its engine.
//!
//! Each call is declared once, with the type of its reply. Within one process it is a plain call of the
//! engine's method of the same name. For a stack in a keeper it is sent as a [`Request`].

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::SignedDuration;
use sandtest_egress::{Call, Cursor, Message, Page, RawExchange};
use sandtest_postgres::Credentials;
use sandtest_sandbox::{Command, ViewId};
use sandtest_spec::Stub;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tracing::{Instrument, Span, trace_span};

use crate::engine::Engine;
use crate::keeper_client::KeeperClient;
use crate::staleness::Staleness;
use crate::trace::{Tally, Trace, Uncounted};
use crate::{
    Change, Cursors, Error, Fault, Info, LogPage, LogQuery, Plan, Reset, ResetOutcome, Restarted, Result,
    ServiceExit, TraceQuery, Variables,
};

/// How a handle reaches its engine: directly, or through a keeper's socket.
pub(crate) enum Link {
    Local(Arc<Engine>),
    Keeper(KeeperClient),
}

/// Generates, for each call, a variant of [`Request`], a method of [`Link`] and an arm of [`Request::serve`].
///
/// The futures are boxed, because otherwise each crate that awaits a call would compile the engine again.
macro_rules! calls {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $reply:ty;)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        #[expect(non_camel_case_types, reason = "each variant has the name of its method")]
        pub(crate) enum Request {
            $($name { $($argument: $type),* },)*
        }

        impl Link {
            $(pub fn $name(&self, $($argument: $type),*) -> BoxFuture<'_, Result<$reply>> {
                let span = call_span(stringify!($name));
                match self {
                    Self::Local(engine) => Box::pin(engine.$name($($argument),*).instrument(span)),
                    Self::Keeper(keeper) => Box::pin(keeper.call(Request::$name { $($argument),* }).instrument(span)),
                }
            })*
        }

        impl Request {
            /// Runs the call on a keeper's engine, and serialises the reply.
            pub fn serve(self, engine: &Engine) -> BoxFuture<'_, Result<Value>> {
                match self {
                    $(Self::$name { $($argument),* } => Box::pin(async move {
                        let reply: $reply = engine.$name($($argument),*).await?;
                        serde_json::to_value(reply).map_err(|error| Error::Connection(error.into()))
                    }),)*
                }
            }
        }
    };
}

calls! {
    fn info() -> Info;
    fn host_variables() -> Variables;
    fn view_id() -> ViewId;
    fn warnings() -> Vec<String>;
    fn outdated() -> Option<Change>;
    fn staleness(plan: Box<Plan>) -> Staleness;
    fn private_paths() -> Vec<PathBuf>;
    fn overridden() -> Option<String>;

    fn reset(reset: Reset) -> ResetOutcome;
    fn snapshot(name: String) -> ();
    fn restart(service: Option<String>) -> Restarted;
    fn stop_services() -> ();
    fn discard_files() -> ();
    fn stop_servers() -> ();

    fn clock_offset() -> SignedDuration;
    fn set_clock_offset(offset: SignedDuration) -> ();
    fn apply_fault(target: String, fault: Fault) -> ();
    fn heal(target: String) -> ();

    fn cursors() -> Cursors;
    fn logs(query: LogQuery) -> LogPage;
    fn log(source: String, text: String) -> ();
    fn exits() -> Vec<ServiceExit>;
    fn next_exit() -> ServiceExit;

    fn credentials() -> Credentials;
    fn psql() -> (ViewId, Command);

    fn trace(query: TraceQuery) -> Trace;
    fn tally() -> Result<Tally, Uncounted>;
    fn resources_are_busy() -> bool;
    fn resources_are_unchanged() -> bool;

    fn set_stubs(stubs: Vec<Stub>, test: Option<String>) -> ();
    fn set_added_stubs(stubs: Vec<Stub>) -> ();
    fn added_stubs() -> Vec<Stub>;
    fn oidc_stubs() -> Vec<Stub>;
    fn has_pending_call() -> bool;
    fn calls(since: Cursor, wait: Option<Duration>) -> Page<Call>;
    fn mail(since: Cursor, wait: Option<Duration>) -> Page<Message>;
    fn start_recording() -> ();
    fn next_recorded() -> Option<RawExchange>;
}

fn call_span(name: &str) -> Span {
    trace_span!("call", name)
}

impl Request {
    /// Whether the call must run to completion even if the client disconnects.
    pub fn changes_the_stack(&self) -> bool {
        matches!(
            self,
            Self::reset { .. }
                | Self::snapshot { .. }
                | Self::restart { .. }
                | Self::stop_services {}
                | Self::discard_files {}
                | Self::stop_servers {}
                | Self::set_clock_offset { .. }
                | Self::apply_fault { .. }
                | Self::heal { .. }
                | Self::next_recorded {}
        )
    }
}
