//! The variables of a running test: its file's, each user's captures, and the parameters of its flows.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::SignedDuration;
use sandtest_spec::read::{Node, Result, Scope};
use sandtest_spec::schema::{Key, key, of_type, required, text};
use sandtest_spec::{Diagnostic, Span, Stub, Variables};
use sandtest_stack::Stack;
use serde_json::Value;

/// A `use` step.
#[derive(Debug)]
pub(crate) struct FlowCall {
    /// The flow's name.
    pub flow: String,
    /// Where that is written.
    pub span: Span,
    pub arguments: Vec<(String, Node)>,
    pub user: Option<Node>,
}

impl FlowCall {
    pub const KEYS: &[Key] = &[
        required("use", "The name of a flow", text),
        key("with", "A value for each of its `params`", || of_type("object")),
        key("as", "The user whose cookies and captures its steps have", text),
        key("name", "What reports call it", text),
    ];

    /// Has a `problem` in the flow point at this step too.
    pub fn locate(&self, problem: &mut Diagnostic) {
        problem.help.push(format!("in the flow `{}`, which is used at {}", self.flow, self.span));
    }
}

/// `None` is the user of the steps that name none.
type User = Option<String>;

/// What `$now` and `$jwt` need to know of the stack.
#[derive(Default)]
pub(crate) struct StackState {
    pub clock_offset: SignedDuration,
    pub oidc_stubs: Vec<Stub>,
}

pub(crate) struct Bindings {
    /// As [`Self::catch_up`] last found it.
    pub(super) stack: StackState,
    /// The stack's, the file's and the row's.
    base: Variables,
    /// The latest capture of each name, whoever made it.
    latest: Variables,
    by_user: HashMap<User, Variables>,
    /// The flows that the current step is in, outermost first.
    frames: Vec<Frame>,
}

struct Frame {
    call: Arc<FlowCall>,
    parameters: Variables,
    user: User,
}

impl Bindings {
    pub fn new(base: Variables) -> Self {
        Self {
            stack: StackState::default(),
            base,
            latest: Variables::new(),
            by_user: HashMap::new(),
            frames: Vec::new(),
        }
    }

    /// Call it before each step is resolved, since the step before may have moved the clock.
    pub async fn catch_up(&mut self, stack: &Stack) -> sandtest_stack::Result<()> {
        self.stack =
            StackState { clock_offset: stack.clock_offset().await?, oidc_stubs: stack.oidc_stubs().await? };
        Ok(())
    }

    pub fn capture(&mut self, user: &User, captured: Vec<(String, Value)>) {
        self.by_user.entry(user.clone()).or_default().extend(captured.clone());
        self.latest.extend(captured);
    }

    /// What a step of `user` sees: its own captures come before those of others.
    pub fn scope(&self, user: &User) -> Scope<'_> {
        self.with_own(Scope::new(&self.base).with(&self.latest), user)
    }

    /// All variables but the parameters of flows, for a step of no named user.
    pub fn flattened(&self) -> Variables {
        self.base.iter().chain(&self.latest).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub(super) fn own_scope(&self, user: &User) -> Scope<'_> {
        self.with_own(Scope::new(&self.base), user)
    }

    /// Moves on to a step in the flows `calls`, and returns its user. A flow's arguments are read as it begins.
    pub(super) fn enter(&mut self, calls: &[Arc<FlowCall>], user: Option<&Node>) -> Result<User> {
        let kept =
            self.frames.iter().zip(calls).take_while(|(frame, call)| Arc::ptr_eq(&frame.call, call)).count();
        self.frames.truncate(kept);
        for call in &calls[kept..] {
            let user = self.user(call.user.as_ref())?;
            let scope = self.scope(&user);
            let parameters = call.arguments.iter().map(|(name, node)| Ok((name.clone(), scope.json(node)?)));
            let parameters = parameters.collect::<Result<_>>()?;
            self.frames.push(Frame { call: call.clone(), parameters, user });
        }
        self.user(user)
    }

    fn user(&self, named: Option<&Node>) -> Result<User> {
        let outer = self.frames.last().and_then(|frame| frame.user.clone());
        Ok(named.map(|node| self.scope(&outer).text(node)).transpose()?.or(outer))
    }

    fn with_own<'a>(&'a self, scope: Scope<'a>, user: &User) -> Scope<'a> {
        let layers =
            self.by_user.get(user).into_iter().chain(self.frames.last().map(|frame| &frame.parameters));
        layers.fold(scope, |scope, layer| scope.with(layer))
    }
}
