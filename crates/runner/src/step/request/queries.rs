//! `expect.queries`: counts the app's SQL. An uncertain count passes only if every possible value matches.

use sandtest_spec::{Diagnostic, Matcher};
use sandtest_stack::Stack;
use sandtest_stack::trace::{Tally, Uncounted};

use crate::Result;
use crate::step::Attempt;

/// Counts the app's SQL from one moment on.
pub(super) struct Counter<'a> {
    stack: &'a Stack,
    expected: &'a Matcher,
    start: Result<Tally, Uncounted>,
}

impl<'a> Counter<'a> {
    /// Starts counting. If nothing is `expected`, returns `None` without querying the stack.
    pub async fn start(stack: &'a Stack, expected: Option<&'a Matcher>) -> Result<Option<Self>> {
        let Some(expected) = expected else { return Ok(None) };
        Ok(Some(Self { stack, expected, start: stack.tally().await? }))
    }

    pub async fn check(self, attempt: &mut Attempt) -> Result<()> {
        let end = self.stack.tally().await?;
        let problem = |why: &dyn std::fmt::Display| {
            Diagnostic::new(format!("queries: cannot be counted: {why}"), self.expected.span().clone())
        };
        match self.start.clone().and_then(|start| end?.since(&start)) {
            Ok(possible) => {
                let (least, most) = (*possible.start(), *possible.end());
                let fits = |count: u64| self.expected.matches(&count.into());
                if least == most {
                    attempt.check(Some(self.expected), "queries", &most.into());
                } else if !possible.into_iter().all(fits) {
                    let why = format!(
                        "from {least} to {most} ran, since a string of several statements failed part-way"
                    );
                    attempt.problems.push(problem(&why));
                }
            }
            Err(why) => attempt.problems.push(problem(&why)),
        }
        Ok(())
    }
}
