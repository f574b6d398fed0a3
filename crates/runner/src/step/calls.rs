//! `calls` steps, which check what a stub received.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{matched, required, text};
use sandtest_spec::{Matcher, Spanned};

use super::journal::{ANY, Expectation, Source};
use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::Result;

pub(super) const KIND: Kind = Kind {
    main: required("calls", "The name of a stub, or * for all outbound calls", text),
    keys: &[],
    expect: &[
        matched("count", "How many calls"),
        matched("requests", "The calls: method, url, query, headers, json, form, multipart, body"),
    ],
    title_prefix: "calls: ",
    read,
};

/// The calls that a stub has received. With neither matcher, there must be at least one.
#[derive(Debug)]
struct Calls {
    stub: String,
    /// Matches the number of calls.
    count: Option<Matcher>,
    /// Matches an array of objects of the shape [`Shape::REQUESTS`].
    requests: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    Ok(Box::new(Calls {
        count: input.matcher("count", Shape::Integer)?,
        requests: input.matcher("requests", Shape::REQUESTS)?,
        stub: input.declared_name(
            "stub",
            input.declared.stubs.filter(|_| input.main.scalar() != Ok(ANY)),
            "define it under `stubs`",
        )?,
    }))
}

#[async_trait]
impl Action for Calls {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::None
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let source = Source::Calls { stub: self.stub.clone() };
        Expectation::new(source, [&self.count, &self.requests], &test.start).run(test, attempt).await
    }
}
