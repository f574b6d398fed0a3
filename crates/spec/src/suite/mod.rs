//! Test files.
//!
//! A file is checked whole when it is loaded. Its steps and stubs may hold `${variables}`, so they
//! stay templates until [`StepTemplate::resolve`] turns one into plain data just before it runs.

mod action;
mod capture;
mod defaults;
mod read_expect;
mod read_file;
mod read_request;
mod read_step;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::action::{
    Action, Body, Calls, Command, EventsExpect, Mail, Part, Request, RequestExpect, Sql, Stream,
};
pub use self::capture::{Capture, CaptureInput, CaptureSource};
use self::defaults::Defaults;
pub(crate) use self::read_file::read_file;
pub(crate) use self::read_request::split_request_line;
use crate::config::{Reset, Unstubbed};
use crate::limits::Size;
use crate::node::Node;
use crate::scope::Scope;
use crate::stub::StubTemplate;
use crate::{Diagnostics, Span, Variables};

/// A test file, with what it includes folded in.
#[derive(Clone, Debug)]
pub struct TestFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its path as messages show it.
    pub name: String,
    /// The files that it includes, directly or not.
    pub includes: Vec<PathBuf>,
    /// What happens between its tests: its own `reset`, else the configuration's.
    pub reset: Reset,
    /// The configuration's `quiet`.
    pub quiet: Duration,
    /// The configuration's `unstubbed`.
    pub unstubbed: Unstubbed,
    /// Stubs for each of its tests; its own come first, so that they win over included ones.
    pub stubs: Vec<StubTemplate>,
    /// Steps to run before each test, included ones first.
    pub setup: Vec<StepTemplate>,
    /// Its tests; empty only in a file that is there to be included.
    pub tests: Vec<Test>,
    vars: Vec<(String, Node)>,
}

/// One test.
#[derive(Clone, Debug)]
pub struct Test {
    /// Its name, unique in the file.
    pub name: String,
    /// Where its name is written.
    pub span: Span,
    /// The lines that it covers, counted from 1, for a `file:line` filter.
    pub lines: std::ops::RangeInclusive<usize>,
    /// Why it is skipped, if it is.
    pub skip: Option<String>,
    /// Its own stubs, which win over the file's.
    pub stubs: Vec<StubTemplate>,
    /// Its steps; never empty.
    pub steps: Vec<StepTemplate>,
}

/// A checked step that may still hold variables.
#[derive(Clone, Debug)]
pub struct StepTemplate {
    /// The step as typed, on one line: `GET /items/${id}`, `sql: select 1`.
    pub title: String,
    /// The value of its `request`, `sql` or other main key.
    pub span: Span,
    node: Node,
    defaults: Arc<Defaults>,
}

/// A step that is ready to run.
#[derive(Clone, Debug)]
pub struct Step {
    /// What to do and what to expect.
    pub action: Action,
    /// The value of its `request`, `sql` or other main key.
    pub span: Span,
    /// What to keep for later steps.
    pub captures: Vec<Capture>,
    /// Its own `timeout`, else the file's, else the configuration's.
    pub timeout: Duration,
    /// Repeat it for this long until it passes.
    pub within: Option<Duration>,
}

impl TestFile {
    /// The variables that each of its tests starts with: the stack's, then the file's `vars`.
    pub fn variables(&self, stack: Variables) -> Result<Variables, Diagnostics> {
        let (mut variables, mut copied) = (stack, Size::default());
        for (name, node) in &self.vars {
            let value = Scope::new(&variables).variable(node, &mut copied)?;
            variables.insert(name.clone(), value);
        }
        Ok(variables)
    }
}

impl StepTemplate {
    /// Puts the variables and the file's `defaults` in. It fails only where a variable's value
    /// does not suit its place, such as an object in a header.
    pub fn resolve(&self, variables: &Variables) -> Result<Step, Diagnostics> {
        Ok(read_step::read(&Scope::new(variables), &self.node, &self.defaults)?)
    }
}
