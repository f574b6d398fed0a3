//! `[tests] openapi`: checks the service's responses against the document, and records which operations were
//! requested.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use sandtest_spec::config::OpenApi;
use sandtest_spec::openapi::{ActualResponse, Document};
use sandtest_spec::{Config, Diagnostic, Diagnostics, Loader, Source, Span, limits};
use sandtest_stack::{Routes, Stack};
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::{Error, Result, dial, probe, report};
use sandtest_http::{Head, Request};
use sandtest_spec::clip;

/// How many undocumented requests are listed, and how many bytes of each path.
const MAX_UNDOCUMENTED: usize = 50;
const MAX_PATH_BYTES: usize = 200;

/// How much of the OpenAPI document the tests' requests reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Coverage {
    /// How many operations the document has.
    pub operations: usize,
    /// The operations that no test requested, such as `DELETE /notes/{id}`.
    pub untouched: Vec<String>,
    /// Requests that the service handled although the document has no operation for them.
    pub undocumented: Vec<String>,
}

impl Coverage {
    /// How many operations were requested.
    pub fn touched(&self) -> usize {
        self.operations - self.untouched.len()
    }
}

/// The OpenAPI document of the tests' service, and its coverage so far. All stacks of a run share it.
#[derive(Debug)]
pub(crate) struct Contract {
    source: OpenApi,
    /// A document in a file is read before any stack starts. A served one is fetched before the first test.
    document: OnceCell<Document>,
    config_span: Span,
    port: u16,
    timeout: Duration,
    requested: Mutex<Option<RequestedOperations>>,
}

#[derive(Debug, Default)]
struct RequestedOperations {
    touched: HashSet<usize>,
    undocumented: BTreeSet<String>,
}

impl Contract {
    pub fn load(config: &Config, loader: &Loader<'_>) -> Result<Option<Self>, Diagnostics> {
        let Some((source, (_, port))) = config.tests.openapi.clone().zip(config.default_service()) else {
            return Ok(None);
        };
        let config_span = config.locate("tests.openapi");
        let document = OnceCell::new_with(match &source {
            OpenApi::File(path) => Some(loader.openapi(path, &config_span)?),
            OpenApi::Served(_) => None,
        });
        Ok(Some(Self {
            source,
            document,
            config_span,
            port,
            timeout: config.tests.timeout,
            requested: Mutex::default(),
        }))
    }

    /// The document, once it has been read or fetched.
    pub fn document(&self) -> Option<&Document> {
        self.document.get()
    }

    /// Fetches the document if necessary, and starts counting coverage. It is called before each test.
    pub async fn prepare(&self, stack: &Stack) -> Result<()> {
        if let OpenApi::Served(path) = &self.source {
            self.document.get_or_try_init(|| self.fetch(stack, path)).await.map_err(Error::OpenApi)?;
        }
        self.requested.lock().get_or_insert_default();
        Ok(())
    }

    async fn fetch(&self, stack: &Stack, path: &str) -> Result<Document, Diagnostics> {
        let fetch_error = |why: String| {
            Diagnostic::new(
                format!("cannot get the OpenAPI document from {path}: {why}"),
                self.config_span.clone(),
            )
        };
        let request =
            probe::request(stack.info(), "GET", path, None, []).map_err(|it| fetch_error(it.to_string()))?;
        let (client, mut bytes) = (dial::client(stack), Vec::new());
        let exchange = async {
            let mut response = client.send(Request { follow: true, ..request }).await?;
            response.body.read_into(&mut bytes, limits::FILE_BYTES).await.map(|()| response.head)
        };
        let head = tokio::time::timeout(self.timeout, exchange).await;
        let head =
            head.map_err(|_| fetch_error(format!("no response came in {}", report::duration(self.timeout))))?;
        let head = head.map_err(|error| fetch_error(error.to_string()))?;
        if !head.status.is_success() {
            let error = fetch_error(format!("the service responded with {}", head.status));
            return Err(error
                .help("a value that starts with `/` is a path on the service; any other is a file")
                .into());
        }
        Document::parse(&Source::new(path, path, head.decode(&bytes).text))
    }

    /// Checks the response `head`, and the redirects that led to it, against the document.
    pub fn check(&self, routes: &Routes, head: &Head, body: Option<&str>, step: &Span) -> Vec<Diagnostic> {
        let responses = head.redirects.iter().map(|redirect| (redirect, None)).chain([(head, body)]);
        let own = responses.filter(|(head, _)| dial::local_port(routes, &head.url) == Ok(self.port));
        own.filter_map(|(head, body)| self.check_one(head, body, step)).flatten().collect()
    }

    fn check_one(&self, head: &Head, body: Option<&str>, step: &Span) -> Option<Vec<Diagnostic>> {
        let document = self.document()?;
        let found = document.find(&head.method, head.url.path());
        self.requested.lock().get_or_insert_default().record(head, found);
        let response = ActualResponse { status: head.status, headers: &head.headers, body };
        Some(document.check(&document.operations()[found?], response, step))
    }

    /// Takes the coverage so far. It is `None` unless a test from a test file has started.
    pub fn take_coverage(&self) -> Option<Coverage> {
        let (operations, requested) = (self.document()?.operations(), self.requested.lock().take()?);
        let untouched = operations.iter().enumerate().filter(|(index, _)| !requested.touched.contains(index));
        Some(Coverage {
            operations: operations.len(),
            untouched: untouched.map(|(_, operation)| operation.to_string()).collect(),
            undocumented: requested.undocumented.into_iter().collect(),
        })
    }
}

impl RequestedOperations {
    fn record(&mut self, head: &Head, operation: Option<usize>) {
        // After a 404 or 405 the service agrees with the document. Frameworks handle HEAD and OPTIONS by
        // themselves.
        let is_expected = matches!(head.status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
            || matches!(head.method, Method::HEAD | Method::OPTIONS);
        self.touched.extend(operation);
        if operation.is_none() && !is_expected && self.undocumented.len() < MAX_UNDOCUMENTED {
            self.undocumented.insert(format!("{} {}", head.method, clip(head.url.path(), MAX_PATH_BYTES)));
        }
    }
}
