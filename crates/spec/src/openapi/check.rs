//! Comparing an answer with what its operation lists.

use http::{HeaderMap, Method, StatusCode, header};
use serde_json::Value;

use super::schema::Fault;
use super::{Document, Header, Operation, Response};
use crate::node::Result;
use crate::text::either;
use crate::{Diagnostic, Span, headers_value, parse_json};

/// An answer to check.
#[derive(Clone, Copy, Debug)]
pub struct ActualResponse<'a> {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: &'a HeaderMap,
    /// Its body, if all of that was read.
    pub body: Option<&'a str>,
}

impl Document {
    /// Each way in which `answer` differs from what `operation` lists, at its place in the document.
    /// A document that is in no file has no place to show, so then it is shown at `request`.
    pub fn check(
        &self,
        operation: &Operation,
        answer: ActualResponse<'_>,
        request: &Span,
    ) -> Vec<Diagnostic> {
        let help = format!("the OpenAPI document has this rule for `{operation}`");
        let place = |Fault { message, rule }| match self.files.is_stored() {
            true => self.files.error(&rule, message).help(&help),
            false => Diagnostic::new(message, request.clone())
                .help(format!("{help}: {}", self.files.address(&rule))),
        };
        match self.faults(operation, answer) {
            Ok(faults) => faults.into_iter().map(place).collect(),
            Err(unusable) => {
                vec![unusable.help(format!("so the response to `{operation}` cannot be checked"))]
            }
        }
    }

    fn faults(&self, operation: &Operation, answer: ActualResponse<'_>) -> Result<Vec<Fault>> {
        // Since 3.1 an operation need not say anything about its answers.
        if operation.responses.is_empty() {
            return Ok(Vec::new());
        }
        let code = answer.status.as_str();
        let listed = |status: &str| operation.responses.iter().find(|response| response.status == status);
        let response =
            listed(code).or_else(|| listed(&format!("{}XX", &code[..1]))).or_else(|| listed("default"));
        let Some(response) = response else {
            let message =
                format!("status: expected {}, got {code}", either(operation.statuses()).replace('`', ""));
            return Ok(vec![Fault { message, rule: operation.place.clone() }]);
        };

        let mut faults = Vec::new();
        if !response.headers.is_empty() {
            let headers = headers_value(answer.headers);
            for header in &response.headers {
                faults.extend(self.header_faults(header, &headers[&header.name])?);
            }
        }
        if operation.method != Method::HEAD && !matches!(code, "204" | "205" | "304") {
            faults.extend(self.content_faults(response, answer)?);
        }
        Ok(faults)
    }

    fn header_faults(&self, header: &Header, value: &Value) -> Result<Vec<Fault>> {
        let name = format!("header `{}`", header.name);
        let Some(text) = value.as_str() else {
            let missing = |rule| Fault { message: format!("{name}: it is required, and missing"), rule };
            return Ok(header.required.clone().map(missing).into_iter().collect());
        };
        let Some(schema) = &header.schema else { return Ok(Vec::new()) };
        let schema = schema.compiled(&self.files)?;
        // A header is text, which may stand for a number, a boolean or a list.
        let typed = |text: &str| text.parse().unwrap_or_else(|_| Value::from(text));
        let items = || text.split(',').map(str::trim);
        let readings = [value.clone(), items().collect(), items().map(typed).collect()];
        if readings.iter().any(|reading| schema.accepts(reading)) {
            return Ok(Vec::new());
        }
        Ok(schema.faults(&self.files, &name, &typed(text)))
    }

    fn content_faults(&self, response: &Response, answer: ActualResponse<'_>) -> Result<Vec<Fault>> {
        // Generators leave `content` out wherever nobody described it, so that does not mean "no body".
        if response.content.is_empty() {
            return Ok(Vec::new());
        }
        let sent = answer.headers.get(header::CONTENT_TYPE);
        let sent = sent.map(|value| essence(&String::from_utf8_lossy(value.as_bytes()))).unwrap_or_default();
        let family = format!("{}/*", sent.split('/').next().unwrap_or_default());
        let listed = |range: &str| response.content.iter().find(|media| media.range == range);
        let Some(media) = listed(&sent).or_else(|| listed(&family)).or_else(|| listed("*/*")) else {
            let expected = either(response.content.iter().map(|media| media.range.as_str()));
            let found = if sent.is_empty() { "none".to_owned() } else { format!("`{sent}`") };
            let message = format!("Content-Type: expected {expected}, got {found}");
            return Ok(vec![Fault { message, rule: response.place.clone() }]);
        };
        let Some(body) = answer.body.filter(|_| is_json(&sent)) else { return Ok(Vec::new()) };
        match (parse_json(body.as_bytes()), &media.schema) {
            (Ok(value), Some(schema)) => Ok(schema.compiled(&self.files)?.faults(&self.files, "$", &value)),
            (Ok(_), None) => Ok(Vec::new()),
            (Err(error), _) => {
                let message = match error.is_data() {
                    true => format!("the body is too large to check: {error}"),
                    false => format!("the body is not the JSON that its Content-Type promises: {error}"),
                };
                Ok(vec![Fault { message, rule: response.place.clone() }])
            }
        }
    }
}

/// A media type without its parameters.
pub(super) fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_lowercase()
}

fn is_json(media_type: &str) -> bool {
    media_type.ends_with("/json") || media_type.ends_with("+json")
}

pub(super) fn may_be_json(range: &str) -> bool {
    is_json(range) || matches!(range, "application/*" | "*/*")
}
