//! `mail` steps, which check the messages that were sent to an address.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{matched, required, string};
use sandtest_spec::{Invalid, Matcher, Spanned};

use super::journal::{ANY, Expectation, Source};
use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::Result;

pub(super) const KIND: Kind = Kind {
    main: required("mail", "A recipient's address, or * for all mail", string),
    keys: &[],
    expect: &[
        matched("count", "How many messages"),
        matched("messages", "The messages: from, to, subject, text, html, links, attachments"),
    ],
    title_prefix: "mail: ",
    read,
};

/// The mail for an address. With neither matcher, there must be at least one message.
#[derive(Debug)]
pub(crate) struct Mail {
    /// The recipient.
    pub address: String,
    /// Matches how many messages there are.
    pub count: Option<Matcher>,
    /// Matches an array of objects with `from`, `to`, `subject`, `text`, `html` and `links`.
    pub messages: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    Ok(Box::new(Mail {
        address: input.scope.parse(input.main, "a@b", parse_address)?,
        count: input.matcher("count", Shape::Integer)?,
        messages: input.matcher("messages", Shape::MESSAGES)?,
    }))
}

/// Refuses a malformed address, which would satisfy `count: 0` whatever the app did.
fn parse_address(text: &str) -> Result<String, Invalid> {
    match text.split_once('@') {
        None if text == ANY => Ok(text.to_owned()),
        Some((user, domain)) if !user.is_empty() && !domain.is_empty() && !text.contains([' ', '<', '>']) => {
            Ok(text.to_owned())
        }
        _ => Err(Invalid::new(format!("`{text}` is not a mail address"))),
    }
}

#[async_trait]
impl Action for Mail {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::None
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let source = Source::Mail { address: self.address.clone() };
        Expectation::new(source, [&self.count, &self.messages], &test.start).run(test, attempt).await
    }
}
