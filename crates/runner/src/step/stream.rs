//! `stream` steps, which continue reading a response that an earlier request left open.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::Spanned;
use sandtest_spec::read;
use sandtest_spec::schema::{required, text};

use super::events::{self, EventsExpect};
use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::{Items, Observed, Result};

pub(super) const KIND: Kind = Kind {
    main: required("stream", "The name of a response that was left open", text),
    keys: &[],
    expect: &events::KEYS,
    title_prefix: "stream: ",
    read,
};

/// More of a response that an earlier request left open.
#[derive(Debug)]
pub(crate) struct Stream {
    /// The name given in `open`.
    pub name: String,
    /// What must arrive.
    pub expect: EventsExpect,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let (node, advice) =
        (input.table.required("expect")?, "an earlier request leaves a stream open with `open: NAME`");
    Ok(Box::new(Stream {
        expect: EventsExpect::read(input.scope, node, node.table(KIND.expect)?)?,
        name: input.declared_name("stream", input.declared.streams, advice)?,
    }))
}

#[async_trait]
impl Action for Stream {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::None
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let Some(stream) = test.streams.get_mut(&self.name) else {
            attempt.fail(format!("no request has left a stream open as `{}`", self.name));
            return Ok(());
        };
        stream.check(&self.expect, attempt).await;
        attempt.observed = Some(Observed::Events(Items::last_events(stream.seen())));
        stream.capture(&test.client, attempt);
        Ok(())
    }
}
