//! A project's routes, and the credentials that its tests send.

use std::fmt::{self, Display, Formatter};

use regex::regex;
use sandtest_spec::openapi::Document;
use sandtest_spec::redact::Redact;
use sandtest_spec::{Redactor, clip, redact_fields};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::LINE_BYTES;
use crate::TestFile;

/// A method on a path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    /// `GET /notes/{id}`.
    pub route: String,
    /// The service that has it, if a test or a request named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// The shape of its body by the OpenAPI document, or else a body that it has accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    /// Whether the OpenAPI document says that it needs credentials.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auth: bool,
}

redact_fields!(Route { route, input; service, auth });

impl Route {
    /// The route of the request `line`, such as `GET /notes/7?full=1`.
    pub(crate) fn of_request(line: &str, service: Option<String>, body: Option<&Value>) -> Self {
        let is_id = regex!(r"^(\d+|[0-9a-fA-F-]{24,}|\$\{.*\})$");
        let segments = line.split('?').next().unwrap_or_default().split('/');
        let route = Vec::from_iter(segments.map(|it| if is_id.is_match(it) { "{id}" } else { it })).join("/");
        let mut route = Self { route, service, input: body.map(Value::to_string), auth: false };
        // A credential is no longer found once it has been cut.
        route.redact(&Redactor::current());
        Self {
            route: clip(&route.route, LINE_BYTES),
            input: route.input.map(|it| clip(&it, LINE_BYTES)),
            ..route
        }
    }

    pub(crate) fn merge_into(self, routes: &mut Vec<Self>) {
        match routes.iter_mut().find(|other| (&other.route, &other.service) == (&self.route, &self.service)) {
            Some(other) => other.input = other.input.take().or(self.input),
            None => routes.push(self),
        }
    }

    pub(super) fn path(&self) -> String {
        self.route.split_once(' ').unwrap_or_default().1.to_owned()
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.route)?;
        self.service.iter().try_for_each(|service| write!(f, " on {service}"))?;
        f.write_str(if self.auth { " (auth)" } else { "" })?;
        self.input.iter().try_for_each(|input| write!(f, "  {input}"))
    }
}

pub(super) fn of_document(document: &Document) -> Vec<Route> {
    let route = |operation: &sandtest_spec::openapi::Operation| Route {
        route: format!("{} {}{}", operation.method, operation.base, operation.path),
        service: None,
        input: document.outline_of_input(operation).map(|input| clip(&input, LINE_BYTES)),
        auth: operation.needs_credentials,
    };
    document.operations().iter().map(route).collect()
}

pub(super) fn of_tests(files: &[TestFile]) -> Vec<Route> {
    let route = |step: Value| {
        let line = step["request"].as_str().filter(|line| line.contains('/'))?;
        let body = step.get("json").or(step.get("form")).filter(|_| succeeds(&step));
        let exists = ![404, 405].map(Value::from).contains(&step["expect"]["status"]);
        exists.then(|| Route::of_request(line, step["service"].as_str().map(str::to_owned), body))
    };
    steps(files).filter_map(route).collect()
}

/// The credentials of the requests that are to succeed, as they are typed, and their logins.
pub(super) fn credentials_of_tests(files: &[TestFile]) -> Vec<String> {
    let mut found = Vec::new();
    for step in steps(files).filter(|step| step.get("request").is_some() && succeeds(step)) {
        let headers = step["headers"].as_object().into_iter().flatten();
        for (name, value) in
            headers.filter(|(name, _)| regex!("(?i)auth|api-?key|token|^cookie$").is_match(name))
        {
            found.extend(value.as_str().map(|value| format!("tests send {name}: {value}")));
        }
        found.extend(step.get("basic").map(|basic| format!("tests send basic: {basic}")));
        if let (Some(line), Some(body)) = (step["request"].as_str(), step.get("json").or(step.get("form")))
            && regex!("(?i)log-?in|sign-?in|token|session").is_match(line)
        {
            found.push(format!("tests log in with {line} {body}"));
        }
    }
    found
}

fn steps(files: &[TestFile]) -> impl Iterator<Item = Value> {
    let steps =
        files.iter().flat_map(|file| file.setup.iter().chain(file.tests.iter().flat_map(|test| &test.steps)));
    steps.map(|step| step.as_typed())
}

fn succeeds(step: &Value) -> bool {
    let status = &step["expect"]["status"];
    status.is_null() || status.as_u64().is_some_and(|status| status < 400)
}
