//! Compares a response with what its operation lists.

use http::{HeaderMap, Method, StatusCode, header};
use serde_json::Value;

use super::schema::Violation;
use super::{Document, Header, Operation, Response};
use crate::node::Result;
use crate::text::either;
use crate::{Diagnostic, Span, headers_value, parse_json};

/// A response to check.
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
    /// Each way in which `actual` differs from what `operation` lists, pointing at the rule in the document.
    /// If the document is not in a file, the diagnostics point at `request`.
    pub fn check(
        &self,
        operation: &Operation,
        actual: ActualResponse<'_>,
        request: &Span,
    ) -> Vec<Diagnostic> {
        let help = format!("the OpenAPI document has this rule for `{operation}`");
        let place = |Violation { message, rule }| {
            if self.files.is_on_disk() {
                self.files.error(&rule, message).help(&help)
            } else {
                Diagnostic::new(message, request.clone())
                    .help(format!("{help}: {}", self.files.address(&rule)))
            }
        };
        match self.violations(operation, actual) {
            Ok(violations) => violations.into_iter().map(place).collect(),
            Err(unusable) => {
                vec![unusable.help(format!("so the response to `{operation}` cannot be checked"))]
            }
        }
    }

    fn violations(&self, operation: &Operation, actual: ActualResponse<'_>) -> Result<Vec<Violation>> {
        // Since 3.1 an operation need not say anything about its responses.
        if operation.responses.is_empty() {
            return Ok(Vec::new());
        }
        let code = actual.status.as_str();
        let listed = |status: &str| operation.responses.iter().find(|response| response.status == status);
        let response =
            listed(code).or_else(|| listed(&format!("{}XX", &code[..1]))).or_else(|| listed("default"));
        let Some(response) = response else {
            let message =
                format!("status: expected {}, got {code}", either(operation.statuses()).replace('`', ""));
            return Ok(vec![Violation { message, rule: operation.place.clone() }]);
        };

        let mut violations = Vec::new();
        if !response.headers.is_empty() {
            let headers = headers_value(actual.headers);
            for header in &response.headers {
                violations.extend(self.header_violations(header, &headers[&header.name])?);
            }
        }
        if operation.method != Method::HEAD && !matches!(code, "204" | "205" | "304") {
            violations.extend(self.content_violations(response, actual)?);
        }
        Ok(violations)
    }

    fn header_violations(&self, header: &Header, value: &Value) -> Result<Vec<Violation>> {
        let name = format!("header `{}`", header.name);
        let Some(text) = value.as_str() else {
            let missing = |rule| Violation { message: format!("{name}: it is required, and missing"), rule };
            return Ok(header.required.clone().map(missing).into_iter().collect());
        };
        let Some(schema) = &header.schema else { return Ok(Vec::new()) };
        let schema = schema.compiled(&self.files)?;
        // A header is text, which may stand for a number, a boolean or a list.
        let typed = |text: &str| text.parse().unwrap_or_else(|_| Value::from(text));
        let items = || text.split(',').map(str::trim);
        let interpretations = [value.clone(), items().collect(), items().map(typed).collect()];
        if interpretations.iter().any(|interpretation| schema.accepts(interpretation)) {
            return Ok(Vec::new());
        }
        Ok(schema.violations(&self.files, &name, &typed(text)))
    }

    fn content_violations(&self, response: &Response, actual: ActualResponse<'_>) -> Result<Vec<Violation>> {
        // Generators omit `content` when it is not described, so a missing one does not mean "no body".
        if response.content.is_empty() {
            return Ok(Vec::new());
        }
        let sent = actual.headers.get(header::CONTENT_TYPE);
        let sent = sent.map(|value| essence(&String::from_utf8_lossy(value.as_bytes()))).unwrap_or_default();
        let family = format!("{}/*", sent.split('/').next().unwrap_or_default());
        let listed = |range: &str| response.content.iter().find(|media| media.range == range);
        let Some(media) = listed(&sent).or_else(|| listed(&family)).or_else(|| listed("*/*")) else {
            let expected = either(response.content.iter().map(|media| media.range.as_str()));
            let found = if sent.is_empty() { "none".to_owned() } else { format!("`{sent}`") };
            let message = format!("Content-Type: expected {expected}, got {found}");
            return Ok(vec![Violation { message, rule: response.place.clone() }]);
        };
        let body = match actual.body {
            Some(body) if is_json(&sent) => body,
            _ => return Ok(Vec::new()),
        };
        match (parse_json(body.as_bytes()), &media.schema) {
            (Ok(value), Some(schema)) => {
                Ok(schema.compiled(&self.files)?.violations(&self.files, "$", &value))
            }
            (Ok(_), None) => Ok(Vec::new()),
            (Err(error), _) => {
                let message = if error.is_data() {
                    format!("the body is too large to check: {error}")
                } else {
                    format!("the body is not the JSON that its Content-Type promises: {error}")
                };
                Ok(vec![Violation { message, rule: response.place.clone() }])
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
