//! Test files.
//!
//! A file is checked whole when it is loaded. Its steps and stubs may hold `${variables}`, so they
//! stay templates until [`StepTemplate::resolve`] turns one into plain data just before it runs.

mod keys;
mod read;
mod steps;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtest_spec::config::{Reset, Unstubbed};
use sandtest_spec::limits::Size;
use sandtest_spec::read::{Node, Scope};
use sandtest_spec::{Config, Diagnostic, Diagnostics, Loader, Span, StubTemplate, Variables};

pub use self::keys::test_file_schema;
use crate::step::StepTemplate;

/// A test file, merged with the files that it includes.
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
    pub(crate) setup: Vec<StepTemplate>,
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
    pub lines: RangeInclusive<usize>,
    /// Its `tags`.
    pub tags: Vec<String>,
    /// The row of `each` that it is for.
    pub(crate) row: Option<Row>,
    /// Why it is skipped, if it is.
    pub skip: Option<String>,
    /// Its own stubs, which win over the file's.
    pub stubs: Vec<StubTemplate>,
    /// Its steps; never empty.
    pub(crate) steps: Vec<StepTemplate>,
}

/// One row of a test's `each`.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    node: Node,
    /// The lines of all the rows.
    table: RangeInclusive<usize>,
}

impl Row {
    /// Has a `problem` of the test point at this row too.
    pub fn locate(&self, problem: &mut Diagnostic) {
        problem.help.push(format!("for the row at {}", self.node.span));
    }

    /// `variables` with those of this row.
    pub fn add_to(&self, mut variables: Variables) -> Result<Variables, Diagnostics> {
        let own = Scope::new(&variables).json(&self.node)?;
        variables.extend(own.as_object().cloned().unwrap_or_default());
        Ok(variables)
    }
}

impl Test {
    /// The line by which a filter picks just this test.
    pub fn line(&self) -> usize {
        self.row.as_ref().map_or(*self.lines.start(), |row| row.node.span.line())
    }

    /// The lines by which a filter picks it: all its own, but those of other rows.
    pub(crate) fn own_lines(&self) -> Vec<RangeInclusive<usize>> {
        let Some(Row { node, table }) = &self.row else { return vec![self.lines.clone()] };
        let own = node.span.line()..=node.span.last_line();
        vec![*self.lines.start()..=table.start() - 1, own, table.end() + 1..=*self.lines.end()]
    }
}

impl TestFile {
    /// Loads a test file and what it includes. Its `calls` steps may name `stack_stubs` too.
    pub fn load(
        loader: &Loader<'_>,
        path: &Path,
        config: &Config,
        stack_stubs: &[String],
    ) -> Result<Self, Diagnostics> {
        read::read_file(loader, &loader.yaml(path, &Span::NONE)?, config, stack_stubs)
    }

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
