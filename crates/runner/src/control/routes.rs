//! The API's operations. One list gives both the router and the OpenAPI document.

use futures_util::future::BoxFuture;
use http::Method;
use schemars::{Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::api::{
    Calls, CaseCheck, CaseEnd, CaseNames, CaseStart, CheckedCase, CheckedSession, Empty, Mail, NewPort,
    NewStep, NewStubs, Port, Refusal, SetupStart, StartedCase, StartedSetup, StepResult, Trace,
};
use super::session::Session;

/// An operation on a session.
pub(super) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    /// The schemas of its request and its response.
    pub schemas: fn(&mut SchemaGenerator) -> [Schema; 2],
    pub call: for<'a> fn(&'a Session, &'a [u8]) -> Reply<'a>,
}

type Reply<'a> = BoxFuture<'a, Result<Value, Refusal>>;

macro_rules! routes {
    ($(#[doc = $summary:literal] $method:ident $path:literal => $handler:ident($request:ty) -> $response:ty;)*) => {
        pub(super) static ROUTES: &[Route] = &[$(Route {
            method: Method::$method,
            path: $path,
            summary: $summary.trim_ascii(),
            schemas: |schemas| [schemas.subschema_for::<$request>(), schemas.subschema_for::<$response>()],
            call: |session, body| Box::pin(async move {
                let response: $response = session.$handler(parse::<$request>(body)?).await?;
                Ok(serde_json::json!(response))
            }),
        },)*];
    };
}

routes! {
    /// Undo all that has been done to the stack, but for shared set-up
    POST "/v1/reset" => reset(Empty) -> Empty;
    /// Add stubs, which last until the case ends; those of shared set-up last for the session
    POST "/v1/stubs" => add_stubs(NewStubs) -> Empty;
    /// Run one step; the steps of a case share cookies, captures and streams
    POST "/v1/steps" => run_step(NewStep) -> StepResult;
    /// The outbound HTTP calls since the case began
    GET "/v1/calls" => calls(Empty) -> Calls;
    /// The mail since the case began
    GET "/v1/mail" => mail(Empty) -> Mail;
    /// What the stack has done since the case began
    GET "/v1/trace" => trace(Empty) -> Trace;
    /// On the host: a local port whose connections are treated as the app's own to that destination
    POST "/v1/ports" => publish(NewPort) -> Port;
    /// Of these cases, those that the user has chosen
    POST "/v1/cases/select" => select_cases(CaseNames) -> CaseNames;
    /// Start a case, on a stack that no other case has changed
    POST "/v1/cases/start" => start_case(CaseStart) -> StartedCase;
    /// Before a case ends, once or more: look for crashes and refused calls, and get the trace of a failure
    POST "/v1/cases/check" => check_case(CaseCheck) -> CheckedCase;
    /// Report the result of a case
    POST "/v1/cases/end" => end_case(CaseEnd) -> Empty;
    /// Undo the last case, and keep for later cases the data that is written until the next one starts
    POST "/v1/setup" => start_setup(SetupStart) -> StartedSetup;
    /// After the last case and its shared teardown: look for crashes and refused calls outside any case
    POST "/v1/check" => check_session(Empty) -> CheckedSession;
}

pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| {
        Refusal::invalid(format!("the body is not what `sandtest schema api` describes: {error}"))
    })
}
