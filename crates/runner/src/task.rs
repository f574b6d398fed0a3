//! The kinds of work that a run is made of.

use std::path::Path;
use std::sync::Arc;

use sandtest_spec::config::Reset;
use sandtest_spec::{Test, TestFile};
use sandtest_stack::Stack;

use crate::{Options, Outcome, Result, TestId, TestResult, Turn, case};

/// What runs between two resets.
#[derive(Debug, Clone)]
pub(crate) enum Task {
    /// The test with this index in its file.
    Test(Arc<TestFile>, usize),
}

impl Task {
    pub fn id(&self) -> TestId {
        let Self::Test(file, index) = self;
        let test = &file.tests[*index];
        TestId { name: test.name.clone(), file: file.name.clone(), line: *test.lines.start() }
    }

    /// Why it is skipped, if it is.
    pub fn skip(&self) -> Option<&str> {
        let Self::Test(file, index) = self;
        file.tests[*index].skip.as_deref()
    }

    /// The test files that define it, its own first.
    pub fn files(&self) -> Vec<&Path> {
        let Self::Test(file, _) = self;
        [&file.path].into_iter().chain(&file.includes).map(AsRef::as_ref).collect()
    }

    /// Runs it on a stack that has been reset. There is at least one result.
    pub async fn run(&self, stack: &Stack, options: &Options, turn: Turn) -> Result<Vec<TestResult>> {
        let Self::Test(file, index) = self;
        let test = &file.tests[*index];
        let case::Finished { duration, failure, steps } = case::run(stack, file, test, options).await?;
        let outcome = failure.map_or(Outcome::Passed, |mut failure| {
            failure.repeat =
                options.repeat_with.as_ref().and_then(|command| repeat_command(command, file, test));
            Outcome::Failed(Box::new(failure))
        });
        Ok(vec![TestResult { test: self.id(), turn, duration, outcome, steps }])
    }
}

fn repeat_command(command: &[String], file: &TestFile, test: &Test) -> Option<String> {
    // With no reset, a test may need those before it.
    let place = if file.reset == Reset::None {
        file.name.clone()
    } else {
        format!("{}:{}", file.name, test.lines.start())
    };
    let place = if place.starts_with('-') { format!("./{place}") } else { place };
    shlex::try_join(command.iter().chain([&place]).map(String::as_str)).ok()
}
