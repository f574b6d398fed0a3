//! The steps of a test.
//!
//! Each kind of step is one module, with its keys, its reader and the code that runs it. [`KINDS`] lists them,
//! and nothing else in sandtest tells them apart.

mod attempt;
mod bindings;
mod calls;
mod capture;
mod clock;
mod context;
mod defaults;
mod events;
mod fault;
mod golden;
mod grpc;
mod journal;
mod logs;
pub(crate) mod mail;
mod mongodb;
mod quiet;
mod read;
pub(crate) mod request;
mod run;
mod s3;
pub(crate) mod sql;
pub(crate) mod stream;
mod valkey;
mod values;

use std::any::Any;
use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use sandtest_spec::schema::Key;
use sandtest_spec::{Span, Spanned};

pub(crate) use self::attempt::Attempt;
pub(crate) use self::bindings::{Bindings, FlowCall, StackState};
pub(crate) use self::capture::{Capture, CaptureInput, CaptureSource};
pub(crate) use self::context::{SuspendedContext, TestContext};
pub(crate) use self::defaults::Defaults;
pub(crate) use self::journal::Expectation;
use self::read::Input;
pub(crate) use self::read::{Declared, StepTemplate, schema};
use crate::Result;

const KINDS: &[Kind] = &[
    request::KIND,
    request::WEBSOCKET,
    grpc::KIND,
    stream::KIND,
    sql::KIND,
    mongodb::KIND,
    valkey::KIND,
    s3::KIND,
    run::KIND,
    calls::KIND,
    mail::KIND,
    logs::KIND,
    values::KIND,
    clock::KIND,
    fault::KIND,
    fault::HEAL,
];

/// How one kind of step is written.
struct Kind {
    /// The key that makes a step one of this kind.
    main: Key,
    /// Its other keys, besides those that every step takes.
    keys: &'static [Key],
    /// The keys of its `expect`.
    expect: &'static [Key],
    /// What a report puts before the value of its main key.
    title_prefix: &'static str,
    read: fn(&Input<'_>) -> sandtest_spec::read::Result<Box<dyn Action>>,
}

/// What a step does and expects, with every variable put in.
#[async_trait]
pub(crate) trait Action: Any + Debug + Send + Sync {
    /// The host files that the step reads. [`FileAccess`](crate::FileAccess) checks them before it runs.
    fn files(&self) -> Vec<&Spanned<PathBuf>>;

    fn effect(&self) -> Effect;

    /// Why the step cannot capture from `source`, if it cannot. Most steps have only JSON.
    fn refuse_capture(&self, source: &CaptureSource) -> Option<&'static str> {
        source.refuse_all_but_json()
    }

    /// Whether it makes the app work on several things at once.
    fn is_concurrent(&self) -> bool {
        false
    }

    /// Whether it watches for the time that `for` gives, so that it need not be repeated.
    fn watches(&self) -> bool {
        false
    }

    /// Whether what it does lasts until the next reset, and cannot be saved.
    fn lasts_until_reset(&self) -> bool {
        false
    }

    /// Tries the step once, and adds its problems to `attempt`. An error stops the whole run.
    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()>;
}

/// What a step can do to the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// The step only checks what earlier steps caused.
    None,
    /// It changes data.
    ChangesData,
    /// It makes the app or a command work, so the trace of a failure starts with it.
    StartsWork,
}

/// A step that is ready to run.
#[derive(Debug)]
pub(crate) struct Step {
    pub action: Box<dyn Action>,
    /// The value of its `request`, `sql` or other main key.
    pub span: Span,
    /// What to keep for later steps.
    pub captures: Vec<Capture>,
    /// Its own `timeout`, else the file's, else the configuration's.
    pub timeout: Duration,
    /// Repeat it for this long until it passes.
    pub within: Option<Duration>,
    /// Then repeat it for this long, in which it must never fail.
    pub hold: Option<Duration>,
    /// Whose cookies and captures it has.
    pub user: Option<String>,
}
