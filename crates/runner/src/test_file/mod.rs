//! Test files.
//!
//! A file is checked whole when it is loaded. Its steps and stubs may hold `${variables}`, so they
//! stay templates until [`StepTemplate::resolve`] turns one into plain data just before it runs.

mod keys;
mod read;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use sandtest_spec::config::{Reset, Unstubbed};
use sandtest_spec::limits::Size;
use sandtest_spec::read::{Node, Scope};
use sandtest_spec::{Config, Diagnostics, Loader, Span, StubTemplate, Variables};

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
    pub lines: std::ops::RangeInclusive<usize>,
    /// Why it is skipped, if it is.
    pub skip: Option<String>,
    /// Its own stubs, which win over the file's.
    pub stubs: Vec<StubTemplate>,
    /// Its steps; never empty.
    pub(crate) steps: Vec<StepTemplate>,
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
