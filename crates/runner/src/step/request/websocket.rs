//! `websocket` steps, which open a WebSocket. `stream` steps then send and read its messages.

use std::path::PathBuf;

use async_trait::async_trait;
use http::{Method, header};
use sandtest_http::{WebSocket, WebSocketSender};
use sandtest_spec::Matcher;
use sandtest_spec::Spanned;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{key, matched, one_or_more, required, string, text};

use super::exchange::{check_head, check_response, check_sent};
use super::read::{BASIC, HEADERS, QUERY, SERVICE, without_body};
use super::{Request, RequestExpect, message};
use crate::step::events::{OpenStream, Outgoing, Sender};
use crate::step::{Action, Attempt, CaptureSource, Effect, Input, Kind, TestContext};
use crate::{HttpResponse, Observed, Result};

pub(in crate::step) const KIND: Kind = Kind {
    main: required("websocket", "A path, or a ws:// URL inside the sandbox", string),
    keys: &[
        HEADERS,
        QUERY,
        BASIC,
        SERVICE,
        key("protocols", "The subprotocols to offer", || one_or_more(text())),
        key("open", "Leave it open under this name", text),
    ],
    expect: &[
        matched("status", "The handshake's status; 101 by default"),
        matched("headers", "Headers, in any case"),
        matched("protocol", "The subprotocol that the server chose"),
    ],
    title_prefix: "websocket: ",
    read,
};

const SWITCHING: u16 = 101;
const NORMAL_CLOSE: u16 = 1000;

#[derive(Debug)]
struct Handshake {
    request: Request,
    protocol: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, table, main, .. } = *input;
    let address = regex::regex!("^ws(s?://)").replace(&scope.text(main)?, "http$1").into_owned();
    let address = (address.starts_with('/') || !scope.is_unresolved(main)).then_some(address);
    let mut request = without_body(input, Method::GET, address)?;
    for node in table.get("protocols").map(read::Node::one_or_more).unwrap_or_default() {
        request.headers.append(header::SEC_WEBSOCKET_PROTOCOL, scope.header_value(node)?);
    }
    let status = input
        .matcher("status", Shape::Integer)?
        .unwrap_or_else(|| Matcher::like(&SWITCHING.into(), &main.span));
    request.expect = RequestExpect {
        status: Some(status),
        headers: input.matcher("headers", Shape::Headers)?,
        ..RequestExpect::default()
    };
    Ok(Box::new(Handshake { request, protocol: input.matcher("protocol", Shape::Text)? }))
}

#[async_trait]
impl Action for Handshake {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::StartsWork
    }

    fn refuse_capture(&self, source: &CaptureSource) -> Option<&'static str> {
        matches!(source, CaptureSource::Path(_) | CaptureSource::Text)
            .then_some("capture from its messages in a `stream` step")
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let (step, client) = (&self.request, test.client.clone());
        let opening = async { Ok(client.websocket(message::build(step).await?).await) };
        match check_sent(attempt.deadline.limit(opening).await, attempt) {
            None => {}
            Some(Err(refusal)) => check_response(step, refusal, test, attempt).await,
            Some(Ok((head, WebSocket { sender, events }))) => {
                check_head(&step.expect, &head, attempt);
                let chosen = head.headers.get(header::SEC_WEBSOCKET_PROTOCOL);
                if chosen.is_some_and(|chosen| {
                    step.headers.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter().all(|it| it != chosen)
                }) {
                    attempt
                        .fail("the server chose a subprotocol that was not offered, which browsers refuse");
                }
                let chosen = chosen.and_then(|name| name.to_str().ok()).unwrap_or_default();
                attempt.check(self.protocol.as_ref(), "protocol", &chosen.into());
                attempt.capture_response(&client, &head, None, None);
                attempt.observed = Some(Observed::Response(HttpResponse::new(&head)));
                if let Some(name) = &step.open {
                    test.streams
                        .insert(name.clone(), OpenStream::new(Some(head), events, Some(Box::new(sender))));
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Sender for WebSocketSender {
    async fn send(&mut self, message: &Outgoing) -> std::result::Result<(), String> {
        let sent = match message {
            Outgoing::Text(text) => self.text(text).await,
            Outgoing::Json(json) => self.text(&json.to_string()).await,
            Outgoing::Binary(bytes) => self.binary(bytes).await,
            Outgoing::Close(code) => self.close(code.unwrap_or(NORMAL_CLOSE)).await,
        };
        sent.map_err(|error| error.to_string())
    }
}
