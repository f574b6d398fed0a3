//! A method, and calls to it with messages in JSON.

use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use sandtest_spec::{Invalid, headers_value};
use serde_json::{Value, json};

use crate::channel::{Reply, Requests};
use crate::{Channel, Error, reflection};

/// Fields keep the names that their file gives them, and a zero is there to be matched.
const AS_JSON: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

/// A method whose messages are known.
pub struct Method(MethodDescriptor);

/// A call that is under way.
pub struct Call {
    /// What sends its messages.
    pub sender: Sender,
    /// Each `message` with its `json`, and last a `status` with `status`, `data` and `metadata`.
    pub events: BoxStream<'static, Result<Value, Error>>,
}

/// The sending half of a [`Call`].
pub struct Sender {
    requests: Requests,
    input: MessageDescriptor,
}

impl Method {
    /// Asks the server about it.
    pub async fn from_reflection(channel: &Channel, service: &str, name: &str) -> Result<Self, Error> {
        Self::find(&reflection::describe(channel, service).await?, service, name)
    }

    /// Reads it from `files`, whose imports start from one of `roots`. It blocks.
    pub fn from_files(files: &[PathBuf], roots: &[&Path], service: &str, name: &str) -> Result<Self, Error> {
        // This error's `Debug` is the one with a file and a line.
        let unreadable = |error| Error::Usage(format!("cannot read the `proto` files: {error:?}"));
        let mut compiler = protox::Compiler::new(roots).map_err(unreadable)?;
        Self::find(&compiler.open_files(files).map_err(unreadable)?.descriptor_pool(), service, name)
    }

    fn find(pool: &DescriptorPool, service: &str, name: &str) -> Result<Self, Error> {
        let unknown = |what, word, known: Vec<String>| {
            Error::Usage(Invalid::unknown(what, word, known.iter().map(String::as_str)).to_string())
        };
        let found = pool.get_service_by_name(service);
        let found = found.ok_or_else(|| {
            unknown("service", service, pool.services().map(|it| it.full_name().into()).collect())
        })?;
        let method = found.methods().find(|method| method.name() == name);
        method
            .map(Self)
            .ok_or_else(|| unknown("method", name, found.methods().map(|it| it.name().into()).collect()))
    }

    /// Whether it takes a stream of messages, and not one.
    pub fn takes_stream(&self) -> bool {
        self.0.is_client_streaming()
    }

    /// Whether it returns a stream of messages, and not one.
    pub fn returns_stream(&self) -> bool {
        self.0.is_server_streaming()
    }

    /// Starts a call with `messages`. Nothing is sent unless they all fit. With `is_last`, no more follow.
    pub async fn call(&self, channel: &Channel, messages: &[Value], is_last: bool) -> Result<Call, Error> {
        let encoded: Vec<_> =
            messages.iter().map(|json| encode(&self.0.input(), json)).collect::<Result<_, _>>()?;
        let (mut requests, responses) =
            channel.start(&format!("{}/{}", self.0.parent_service().full_name(), self.0.name())).await?;
        // A server that refuses may have ended the call already, and its status says more.
        let sent = encoded.iter().try_for_each(|message| requests.send(message));
        drop(sent.and_then(|()| if is_last { requests.end() } else { Ok(()) }));

        let events = stream::try_unfold(Some((responses, self.0.output())), |open| async move {
            let Some((mut responses, output)) = open else { return Ok(None) };
            Ok(Some(match responses.next().await? {
                Reply::Message(bytes) => (
                    json!({ "event": "message", "json": decode(&output, &bytes)? }),
                    Some((responses, output)),
                ),
                Reply::End(end) => {
                    let metadata = headers_value(&end.metadata);
                    (
                        json!({ "event": "status", "status": end.name, "data": end.message, "metadata": metadata }),
                        None,
                    )
                }
            }))
        });
        Ok(Call { sender: Sender { requests, input: self.0.input() }, events: events.boxed() })
    }
}

impl Sender {
    /// Sends one more message.
    pub fn send(&mut self, json: &Value) -> Result<(), Error> {
        self.requests.send(&encode(&self.input, json)?)
    }

    /// Says that no more follow.
    pub fn end(&mut self) -> Result<(), Error> {
        self.requests.end()
    }
}

fn encode(kind: &MessageDescriptor, json: &Value) -> Result<Vec<u8>, Error> {
    match DynamicMessage::deserialize(kind.clone(), json) {
        Ok(message) => Ok(message.encode_to_vec()),
        Err(error) => Err(Error::Usage(format!("this is no `{}`: {error}", kind.full_name()))),
    }
}

fn decode(kind: &MessageDescriptor, bytes: &[u8]) -> Result<Value, Error> {
    let wrong = |error: &dyn std::error::Error| {
        Error::Protocol(format!("the response is no `{}`: {error}", kind.full_name()))
    };
    let message = DynamicMessage::decode(kind.clone(), bytes).map_err(|error| wrong(&error))?;
    message.serialize_with_options(serde_json::value::Serializer, &AS_JSON).map_err(|error| wrong(&error))
}
