//! One case, or one stretch of shared set-up: its stubs, its steps and what the stack did.

use std::time::Instant;

use anstream::adapter::strip_str;
use sandtest_spec::redact::Redact;
use sandtest_spec::{Diagnostic, Loader, Redactor, Stub};
use sandtest_stack::{Cursors, Stack, TraceQuery};
use serde_json::{Value, json};

use super::Server;
use super::api::{Refusal, StepResult};
use crate::report::TraceText;
use crate::single_step::{read_step, stack_variables};
use crate::step::{Bindings, Declared, Effect, Expectation, Step, SuspendedContext, TestContext};
use crate::{FileAccess, Result, StepOutcome, Trace, unstubbed};

pub(super) struct Scope {
    pub stack: Stack,
    pub start: Cursors,
    /// The name of the case.
    name: Option<String>,
    /// The newest come first.
    pub stubs: Vec<Stub>,
    bindings: Bindings,
    context: Option<SuspendedContext>,
    /// The last `calls` and `mail` expectations with an upper bound, which a late call can still break.
    upper_bounds: Vec<Expectation>,
    /// When it was last checked, unless a step has run since.
    pub last_check: Option<Instant>,
    /// Whether a check has found a problem.
    pub has_problems: bool,
}

impl Scope {
    pub async fn start(stack: Stack, name: Option<String>, stubs: Vec<Stub>) -> Result<Self> {
        stack.set_stubs(stubs.clone(), name.clone()).await?;
        Ok(Self::since(stack.cursors().await?, stack, name, stubs))
    }

    pub fn since(start: Cursors, stack: Stack, name: Option<String>, stubs: Vec<Stub>) -> Self {
        let bindings = Bindings::new(stack_variables(&stack));
        let (context, upper_bounds, last_check, has_problems) = Default::default();
        Self { stack, start, name, stubs, bindings, context, upper_bounds, last_check, has_problems }
    }

    pub fn belongs_to_case(&self) -> bool {
        self.name.is_some()
    }

    pub async fn add_stubs(&mut self, server: &Server, stubs: Vec<Value>) -> Result<(), Refusal> {
        let (text, config) = (format!("{:#}", Value::from(stubs)), &server.config);
        let templates = Loader::new(&config.dir, |_| Ok(text.as_bytes()))
            .stubs(&config.dir.join("stubs.json"), config)?;
        let variables = self.bindings.flattened();
        let added = templates.iter().map(|stub| no_files().check_stub(stub.resolve(&variables)?));
        let mut stubs = added.collect::<Result<Vec<_>, _>>()?;
        let earlier = self.stubs.iter().filter(|old| stubs.iter().all(|new| new.name != old.name));
        stubs.extend(earlier.cloned().collect::<Vec<_>>());
        match self.stack.set_stubs(stubs.clone(), self.name.clone()).await {
            Err(error) if error.code().is_usage() => return Err(Refusal::invalid(error)),
            set => set?,
        }
        self.stubs = stubs;
        Ok(())
    }

    pub async fn read_step(&mut self, server: &Server, step: &Value) -> Result<Step, Refusal> {
        self.bindings.catch_up(&self.stack).await?;
        let config = &server.config;
        let configured = config
            .network
            .stubs
            .iter()
            .map(|path| Loader::new(&config.dir, |path| std::fs::File::open(path)).stubs(path, config));
        let configured =
            configured.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().map(|stub| stub.name);
        let stubs = self.stubs.iter().map(|stub| stub.name.clone()).chain(configured).collect();
        let declared = Declared { stubs: Some(&stubs), streams: None, is_test_variable: &|_| false };
        let step = read_step(&format!("{step:#}"), &config.dir, &mut self.bindings, declared, config)?;
        let timeout = server.settings.options.timeout.unwrap_or(step.timeout);
        Ok(no_files().check_step(Step { timeout, ..step })?)
    }

    pub async fn run_step(&mut self, server: &Server, step: &Step) -> Result<StepResult> {
        self.last_check = None;
        if step.action.effect() != Effect::None {
            self.upper_bounds.clear();
        }
        let mut context = match self.context.take() {
            Some(context) => context.resume(&self.stack),
            None => TestContext::new(&self.stack, self.start.clone(), server.config.tests.quiet, None),
        };
        let mut attempt = context.run(step).await?;
        self.context = Some(context.suspend());
        self.bindings.capture(&step.user, attempt.captured.clone());
        self.upper_bounds.extend(attempt.upper_bound.take());
        let outcome = StepOutcome::new(attempt, Trace::default());
        let passed = outcome.problems.is_empty();
        let report = if passed { String::new() } else { strip_str(&outcome.to_string()).to_string() };
        Ok(StepResult { passed, report, observed: json!(outcome.observed), captured: outcome.captured })
    }

    pub async fn calls(&mut self) -> Result<Vec<Value>> {
        let calls = self.stack.calls(self.start.calls, None).await?.entries;
        let as_json = |call: &sandtest_egress::Call| {
            let mut request = call.request.as_ref()?.to_json();
            request["stub"] = call.stub().into();
            Some(redacted(request))
        };
        Ok(calls.iter().filter_map(as_json).collect())
    }

    pub async fn mail(&mut self) -> Result<Vec<Value>> {
        let messages = self.stack.mail(self.start.mail, None).await?.entries;
        Ok(messages.iter().map(|message| redacted(json!(message))).collect())
    }

    /// With `has_failed`, it waits for the traceback that may follow a server error.
    pub async fn trace(&mut self, has_failed: bool) -> Result<Trace> {
        let query = TraceQuery::after_response(self.start.clone(), has_failed.then_some(500));
        Ok(self.stack.trace(TraceQuery { exits: self.stack.exits().await?, ..query }).await?)
    }

    /// The exits, outbound calls and mail that fail a case whatever its runner says.
    pub async fn problems(&mut self, server: &Server) -> Result<Vec<Diagnostic>> {
        let (span, exits) = (&server.settings.span, self.stack.exits().await?);
        let mut problems =
            Vec::from_iter(exits.iter().map(|it| Diagnostic::new(it.headline(), span.clone())));
        for mut expectation in std::mem::take(&mut self.upper_bounds) {
            problems
                .extend(expectation.check_again(&self.stack).await?.into_iter().flat_map(|(late, _)| late));
        }
        problems.extend(
            unstubbed::check(&self.stack, self.start.calls, server.config.tests.unstubbed, span).await?,
        );
        Ok(problems)
    }
}

/// `trace` as a report shows it, without colours.
pub(super) fn plain_text(trace: &Trace) -> String {
    strip_str(&TraceText(trace).to_string()).to_string()
}

/// The caller may be in a sandbox, which must not read the host's files through us.
fn no_files() -> FileAccess {
    FileAccess::restricted_by(|_| {
        Err("the control API reads no file of the host; send its contents instead".into())
    })
}

fn redacted(mut value: Value) -> Value {
    value.redact(&Redactor::current());
    value
}
