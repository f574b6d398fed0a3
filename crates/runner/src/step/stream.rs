//! `stream` steps, which go on with a response, a WebSocket or a gRPC call that an earlier step left open.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use sandtest_spec::read::{self, Node, Scope, Shape, parse_timeout};
use sandtest_spec::schema::{Key, anything, key, of_type, required, table, text};
use sandtest_spec::{Invalid, Spanned};

use super::attempt::Deadline;
use super::events::{self, EventsExpect, Outgoing};
use super::values::parse_base64;
use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::{Items, Observed, Result};

pub(super) const KIND: Kind = Kind {
    main: required("stream", "The name of a stream that was left open", text),
    keys: &[
        key("send", "A message for a WebSocket or a gRPC call", || table(MESSAGE)),
        key("close", "true, or a WebSocket's close code", || of_type(["boolean", "integer", "string"])),
    ],
    expect: &events::KEYS,
    title_prefix: "stream: ",
    read,
};
const MESSAGE: &[Key] = &[
    key("json", "A message as JSON", anything),
    key("text", "A text message", text),
    key("base64", "A binary message", text),
];

/// More of a stream that an earlier step left open.
#[derive(Debug)]
pub(crate) struct Stream {
    /// The name given in `open`.
    pub name: String,
    /// What to send first.
    outgoing: Vec<Outgoing>,
    /// What must arrive.
    pub expect: EventsExpect,
    /// How long to read before that is checked.
    watch: Option<Duration>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, table, .. } = *input;
    let advice = "an earlier request leaves a stream open with `open: NAME`";
    let outgoing = [
        table.optional("send", |node| message(scope, node))?,
        table.optional("close", |node| close(scope, node))?,
    ];
    let outgoing: Vec<_> = outgoing.into_iter().flatten().collect();
    if !outgoing.is_empty() {
        input.refuse(&["within"], "this step would send again")?;
    }
    let node = if outgoing.is_empty() || table.get("for").is_some() {
        Some(table.required("expect")?)
    } else {
        table.get("expect")
    };
    let expect = node
        .map(|node| EventsExpect::read(scope, node, node.table(KIND.expect)?, Shape::MESSAGE))
        .transpose()?;
    let watch = table.optional("for", |node| scope.parse(node, "1s", parse_timeout))?;
    Ok(Box::new(Stream {
        expect: EventsExpect { is_for_a_time: watch.is_some(), ..expect.unwrap_or_default() },
        name: input.declared_name("stream", input.declared.streams, advice)?,
        outgoing,
        watch,
    }))
}

fn message(scope: &Scope<'_>, node: &Node) -> read::Result<Outgoing> {
    let entry = node.table(MESSAGE)?.exactly_one(&["json", "text", "base64"])?;
    match &*entry.key {
        "json" => scope.json(&entry.value).map(Outgoing::Json),
        "text" => scope.text(&entry.value).map(Outgoing::Text),
        _ => scope.parse(&entry.value, "", parse_base64).map(Outgoing::Binary),
    }
}

fn close(scope: &Scope<'_>, node: &Node) -> read::Result<Outgoing> {
    scope.parse(node, "true", |text| match text.parse() {
        _ if text == "true" => Ok(Outgoing::Close(None)),
        Ok(code @ (1000..=1003 | 1007..=1014 | 3000..=4999)) => Ok(Outgoing::Close(Some(code))),
        _ => Err(Invalid::new("expected `true`, or a close code such as 1000")),
    })
}

#[async_trait]
impl Action for Stream {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        if self.outgoing.is_empty() { Effect::None } else { Effect::StartsWork }
    }

    fn watches(&self) -> bool {
        true
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let Some(stream) = test.streams.get_mut(&self.name) else {
            attempt.fail(format!("no request has left a stream open as `{}`", self.name));
            return Ok(());
        };
        for message in &self.outgoing {
            let sent = match &mut stream.sender {
                Some(sender) => attempt.deadline.limit(sender.send(message)).await,
                None => {
                    Some(Err("only a WebSocket, or a gRPC method that takes a stream, can be sent to".into()))
                }
            };
            if let Err(why) =
                sent.unwrap_or_else(|| Err(format!("the server took nothing in {}", attempt.deadline)))
            {
                attempt.fail(format!("cannot send: {why}"));
                return Ok(());
            }
        }
        if let Some(time) = self.watch {
            stream.read_until(Deadline::after(time)).await;
        }
        stream.check(&self.expect, attempt).await;
        attempt.observed = Some(Observed::Events(Items::last_events(stream.seen())));
        stream.capture(&test.client, attempt);
        Ok(())
    }
}
