//! `logs` steps, which check what a service or a resource has written during the test.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{matched, required, text};
use sandtest_spec::{Matcher, Spanned};

use super::journal::{Expectation, Source};
use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::Result;

pub(super) const KIND: Kind = Kind {
    main: required("logs", "The name of a service or a resource", text),
    keys: &[],
    expect: &[matched("text", "All that it has written"), matched("lines", "The same, line by line")],
    title_prefix: "logs: ",
    read,
};

/// With neither matcher, there must be at least one line.
#[derive(Debug)]
struct Logs {
    source: String,
    text: Option<Matcher>,
    lines: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    Ok(Box::new(Logs {
        source: input.service_or_resource()?,
        text: input.matcher("text", Shape::Text)?,
        lines: input.matcher("lines", Shape::List(&Shape::Text))?,
    }))
}

#[async_trait]
impl Action for Logs {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::None
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let source = Source::Logs { source: self.source.clone() };
        Expectation::new(source, [&self.text, &self.lines], &test.start).run(test, attempt).await
    }
}
