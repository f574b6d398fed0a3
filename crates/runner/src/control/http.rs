//! The API's HTTP server.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use sandtest_logging::LogIgnored;
use sandtest_sandbox::Connection;
use sandtest_spec::Redactor;
use serde_json::{Value, json};

use super::api::Refusal;
use super::routes::{ROUTES, parse};
use super::session::Session;
use super::{Report, Server};

pub(super) const SESSIONS: &str = "/v1/sessions";
const MAX_REQUEST_BYTES: usize = 64 << 20;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub(super) async fn serve(server: Arc<Server>, connection: Connection) {
    let service = service_fn(|request| {
        let server = server.clone();
        async move {
            let mut response =
                respond(&server, request).await.unwrap_or_else(|refusal| refuse(&server, refusal));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            Ok::<_, Infallible>(response)
        }
    });
    http1::Builder::new().serve_connection(TokioIo::new(connection), service).await.log_ignored();
}

async fn respond(server: &Arc<Server>, request: Request<Incoming>) -> Result<Response<Body>, Refusal> {
    let (head, body) = request.into_parts();
    let token =
        head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let session = token.and_then(|token| server.sessions.lock().get(token).cloned());
    if session.is_none() && token != Some(&server.token) {
        let help = "send `Authorization: Bearer TOKEN`, with SANDTEST_TOKEN or the token of an open session";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, help));
    }
    let too_large =
        |_| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is cut off, or larger than 64 MiB");
    let body = Limited::new(body, MAX_REQUEST_BYTES).collect().await.map_err(too_large)?.to_bytes();

    let (method, path) = (&head.method, head.uri.to_string());
    if (method, path.as_str()) == (&Method::POST, SESSIONS) {
        let (opened, end_on_drop) = Session::open(server, parse(&body)?).await?;
        let never_ending = stream::pending().map(move |frame| (frame, &end_on_drop).0);
        let line = stream::iter([Ok(Frame::data(format!("{}\n", json!(opened)).into()))]);
        return Ok(Response::new(StreamBody::new(line.chain(never_ending)).boxed_unsync()));
    }
    let Some(route) = ROUTES.iter().find(|route| route.method == method && route.path == path) else {
        let help = format!("there is no `{method} {path}`; `sandtest schema api` lists the operations");
        return Err(Refusal::new(StatusCode::NOT_FOUND, help));
    };
    let session =
        session.ok_or_else(|| Refusal::invalid(format!("open a session first, with `POST {SESSIONS}`")))?;
    Ok(Response::new(json_body(&(route.call)(&session, &body).await?)))
}

fn refuse(server: &Server, mut refusal: Refusal) -> Response<Body> {
    if let Some(error) = refusal.cause.take() {
        server.report(Report::Error(*error));
    }
    refusal.error = anstream::adapter::strip_str(&Redactor::current().text(&refusal.error)).to_string();
    let mut response = Response::new(json_body(&json!(refusal)));
    *response.status_mut() = refusal.status;
    response
}

fn json_body(value: &Value) -> Body {
    Full::from(value.to_string()).boxed_unsync()
}
