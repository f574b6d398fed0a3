//! `grpc` steps.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, header};
use sandtest_grpc::{Call, Channel, Method, STATUS_NAMES};
use sandtest_spec::read::{self, Node, Shape};
use sandtest_spec::schema::{anything, key, list, matched, one_or_more, required, string, text};
use sandtest_spec::{Invalid, Matcher, Spanned};
use sandtest_stack::Stack;
use serde_json::{Value, json};
use url::Url;

use super::events::{OpenStream, Outgoing, Sender};
use super::{Action, Attempt, Effect, Input, Kind, TestContext, defaults};
use crate::{Items, Observed, Result, dial};

pub(super) const KIND: Kind = Kind {
    main: required("grpc", "package.Service/Method", string),
    keys: &[
        key("service", "Where the call goes", string),
        key("proto", "The .proto files that describe it; by default the server is asked", || {
            one_or_more(string())
        }),
        key("metadata", "Metadata to send; null removes a default header", defaults::headers_schema),
        key("json", "The message to send", anything),
        key("messages", "The messages to send to a method that takes a stream", || list(anything())),
        key("open", "Leave the call open under this name", text),
    ],
    expect: &[
        matched("status", "The name of the status; OK by default"),
        matched("message", "The status's message"),
        matched("metadata", "Headers and trailers"),
        matched("json", "The one message that comes back"),
        matched("messages", "All that come back"),
    ],
    title_prefix: "grpc: ",
    read,
};

#[derive(Debug)]
struct Grpc {
    origin: Url,
    service: String,
    method: String,
    protos: Vec<Spanned<PathBuf>>,
    /// The folder of `sandtest.toml`.
    project: PathBuf,
    metadata: HeaderMap,
    /// `None` is an empty message, or an empty stream.
    messages: Option<Vec<Value>>,
    open: Option<String>,
    expect: Expect,
}

#[derive(Debug)]
struct Expect {
    status: Option<Matcher>,
    message: Option<Matcher>,
    metadata: Option<Matcher>,
    json: Option<Matcher>,
    messages: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, own_scope, table, main, defaults, .. } = *input;
    let (service, method) = scope.parse(main, "a/b", |text| {
        let (service, method) = text
            .trim_start_matches('/')
            .split_once('/')
            .ok_or(Invalid::new("write it like `shop.Billing/Plan`"))?;
        Ok((service.to_owned(), method.to_owned()))
    })?;
    if table.get("open").is_some() {
        input.refuse(
            &["expect", "capture", "within", "for"],
            "`stream` steps read a call that is left `open`",
        )?;
    }
    if let Some(node) = input.expect()?.and_then(|expect| expect.get("status")).filter(|node| !node.is_map())
    {
        let known = |name: &str| {
            STATUS_NAMES
                .contains(&name)
                .then_some(())
                .ok_or_else(|| Invalid::unknown("status", name, STATUS_NAMES))
        };
        scope.parse(node, "OK", known)?;
    }
    let messages = match table.at_most_one(&["json", "messages"])? {
        Some(entry) if &*entry.key == "json" => Some(vec![scope.json(&entry.value)?]),
        Some(entry) => Some(scope.typed(&entry.value, "a list", Vec::new(), |it| it.as_array().cloned())?),
        None => None,
    };
    let origin = Url::parse(&defaults.origin(scope, table.get("service"), main)?)
        .map_err(|error| main.error(error.to_string()))?;
    let (mut metadata, _) = defaults.headers([scope, own_scope], table.get("metadata"), false)?;
    // HTTP/2 has no such header, and some servers refuse one that differs from the call's authority.
    metadata.remove(header::HOST);
    Ok(Box::new(Grpc {
        origin,
        service,
        method,
        protos: table
            .or_default("proto", |node| node.one_or_more().iter().map(|path| scope.file(path)).collect())?,
        project: defaults.config.dir.clone(),
        metadata,
        messages,
        open: table.optional("open", Node::non_blank_text)?,
        expect: Expect {
            status: input.matcher("status", Shape::Text)?,
            message: input.matcher("message", Shape::Text)?,
            metadata: input.matcher("metadata", Shape::Headers)?,
            json: input.matcher("json", Shape::Any)?,
            messages: input.matcher("messages", Shape::List(&Shape::Any))?,
        },
    }))
}

#[async_trait]
impl Action for Grpc {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        self.protos.iter().collect()
    }

    fn effect(&self) -> Effect {
        Effect::StartsWork
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let started = attempt.deadline.limit(self.start(test.stack)).await;
        match started.unwrap_or_else(|| Err(format!("no response came in {}", attempt.deadline))) {
            Err(why) => attempt.fail(why),
            Ok((_, stream)) if let Some(name) = &self.open => drop(test.streams.insert(name.clone(), stream)),
            Ok((method, mut stream)) => {
                let stop = stream.read_until(attempt.deadline).await;
                attempt.observed = Some(Observed::Events(Items::last_events(stream.seen())));
                match stream.seen().split_last() {
                    Some((end, messages)) if end["event"] == "status" => {
                        self.check(&method, messages, end, attempt)
                    }
                    _ => {
                        attempt.connection_closed = !attempt.deadline.remaining().is_zero();
                        attempt.fail(format!("no status came: {}", stop.unwrap_or_default()));
                    }
                }
            }
        }
        Ok(())
    }
}

impl Grpc {
    async fn start(&self, stack: &Stack) -> std::result::Result<(Method, OpenStream), String> {
        let origin = self.origin.origin().ascii_serialization();
        let stream = dial::connect(stack, &self.origin, "h2")
            .await
            .map_err(|error| format!("could not connect to {origin}: {error}"))?;
        let starting = async {
            let channel = Channel::new(stream, origin, self.metadata.clone()).await?;
            let method = match &self.protos[..] {
                [] => Method::from_reflection(&channel, &self.service, &self.method).await?,
                _ => self.read_protos()?,
            };
            let messages = self
                .messages
                .clone()
                .unwrap_or_else(|| Vec::from_iter((!method.takes_stream()).then(|| json!({}))));
            if messages.len() != 1 && !method.takes_stream() {
                return Err(sandtest_grpc::Error::Usage(format!(
                    "`{}` takes one message, not a stream",
                    self.method
                )));
            }
            let stays_open = self.open.is_some() && method.takes_stream();
            Ok((method.call(&channel, &messages, !stays_open).await?, stays_open, method))
        };
        let (Call { sender, events }, stays_open, method) =
            starting.await.map_err(|error| error.to_string())?;
        // Only OK is a proper end.
        let events = events.flat_map(|event| {
            let cut = |why: String| Err(sandtest_http::Error::Cut(why));
            let status = event
                .as_ref()
                .ok()
                .and_then(|event| event["status"].as_str())
                .filter(|status| *status != "OK");
            let end = status.map(|status| cut(format!("its status is {status}")));
            stream::iter([event.or_else(|error| cut(error.to_string()))].into_iter().chain(end))
        });
        Ok((method, OpenStream::new(None, events.boxed(), stays_open.then(|| Box::new(sender) as _))))
    }

    /// An import may start from any folder above a file, up to the project's, or up to where the two paths part.
    fn read_protos(&self) -> std::result::Result<Method, sandtest_grpc::Error> {
        let files: Vec<_> = self.protos.iter().map(|path| path.value.clone()).collect();
        let is_near = |folder: &&Path| *folder == self.project || !self.project.starts_with(folder);
        let roots: Vec<_> = files
            .iter()
            .flat_map(|file| file.parent().into_iter().chain(file.ancestors().skip(2).take_while(is_near)))
            .collect();
        Method::from_files(&files, &roots, &self.service, &self.method)
    }

    fn check(&self, method: &Method, events: &[Value], end: &Value, attempt: &mut Attempt) {
        let (expect, messages) =
            (&self.expect, Value::from_iter(events.iter().map(|event| event["json"].clone())));
        if expect.status.is_none() && end["status"] != "OK" {
            let [status, message] = ["status", "data"].map(|field| end[field].as_str().unwrap_or_default());
            return attempt.fail(format!("status: expected OK, got {status}: {message}"));
        }
        attempt.check(expect.status.as_ref(), "status", &end["status"]);
        attempt.check(expect.message.as_ref(), "message", &end["data"]);
        attempt.check(expect.metadata.as_ref(), "metadata", &end["metadata"]);
        attempt.check(expect.messages.as_ref(), "messages", &messages);
        if expect.json.is_some() && events.len() != 1 {
            attempt.fail_with_help(
                format!("`json` is for one message, and {} came", events.len()),
                "`messages` matches them all",
            );
        } else {
            attempt.check(expect.json.as_ref(), "$", &messages[0]);
        }
        attempt.capture_from(if method.returns_stream() { &messages } else { &messages[0] });
    }
}

#[async_trait]
impl Sender for sandtest_grpc::Sender {
    async fn send(&mut self, message: &Outgoing) -> std::result::Result<(), String> {
        match message {
            Outgoing::Json(json) => Self::send(self, json).map_err(|error| error.to_string()),
            Outgoing::Close(None) => self.end().map_err(|error| error.to_string()),
            _ => Err("a gRPC call takes only `send: { json }` and `close: true`".into()),
        }
    }
}
