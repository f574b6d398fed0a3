//! `[tests] openapi`: checking the service's answers, and noting which operations were requested.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use sandtest_spec::config::OpenApi;
use sandtest_spec::openapi::{ActualResponse, Document};
use sandtest_spec::{Config, Diagnostic, Diagnostics, Loader, Source, Span, limits};
use sandtest_stack::Stack;
use serde::Serialize;
use tokio::sync::OnceCell;

use crate::{Error, Result, dial, probe, report};
use sandtest_http::{Head, Request};
use sandtest_spec::clip;

/// How many requests that the document lacks are listed, and how many bytes of each.
const UNDOCUMENTED: usize = 50;
const PATH_BYTES: usize = 200;

/// How much of the OpenAPI document the tests' requests reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Coverage {
    /// How many operations the document has.
    pub operations: usize,
    /// Those that no test requested, such as `DELETE /notes/{id}`.
    pub untouched: Vec<String>,
    /// Requests that the service took although the document has no operation for them.
    pub undocumented: Vec<String>,
}

impl Coverage {
    /// How many operations were requested.
    pub fn touched(&self) -> usize {
        self.operations - self.untouched.len()
    }
}

/// What the tests' service promises. All stacks of a run share it.
#[derive(Debug)]
pub(crate) struct Contract {
    source: OpenApi,
    /// A file is read before anything starts, and the service is asked before the first test.
    document: OnceCell<Document>,
    named_at: Span,
    port: u16,
    timeout: Duration,
    tally: Mutex<Option<Tally>>,
}

#[derive(Debug, Default)]
struct Tally {
    touched: HashSet<usize>,
    undocumented: BTreeSet<String>,
}

impl Contract {
    pub fn load(config: &Config, loader: &Loader<'_>) -> Result<Option<Self>, Diagnostics> {
        let Some((source, (_, port))) = config.tests.openapi.clone().zip(config.default_service()) else {
            return Ok(None);
        };
        let named_at = config.locate("tests.openapi");
        let document = OnceCell::new_with(match &source {
            OpenApi::File(path) => Some(loader.openapi(path, &named_at)?),
            OpenApi::Served(_) => None,
        });
        Ok(Some(Self {
            source,
            document,
            named_at,
            port,
            timeout: config.tests.timeout,
            tally: Mutex::default(),
        }))
    }

    /// The document, once it is at hand.
    pub fn document(&self) -> Option<&Document> {
        self.document.get()
    }

    /// Comes before each test.
    pub async fn prepare(&self, stack: &Stack) -> Result<()> {
        if let OpenApi::Served(path) = &self.source {
            self.document.get_or_try_init(|| self.fetch(stack, path)).await.map_err(Error::OpenApi)?;
        }
        self.tally.lock().get_or_insert_default();
        Ok(())
    }

    async fn fetch(&self, stack: &Stack, path: &str) -> Result<Document, Diagnostics> {
        let unfetched = |why: String| {
            Diagnostic::new(
                format!("cannot get the OpenAPI document from {path}: {why}"),
                self.named_at.clone(),
            )
        };
        let request =
            probe::request(stack.info(), "GET", path, None, []).map_err(|it| unfetched(it.to_string()))?;
        let (client, mut bytes) = (dial::client(stack), Vec::new());
        let exchange = async {
            let mut response = client.send(Request { follow: true, ..request }).await?;
            response.body.read_into(&mut bytes, limits::FILE_BYTES).await.map(|()| response.head)
        };
        let head = tokio::time::timeout(self.timeout, exchange).await;
        let head =
            head.map_err(|_| unfetched(format!("no response came in {}", report::duration(self.timeout))))?;
        let head = head.map_err(|error| unfetched(error.to_string()))?;
        if !head.status.is_success() {
            let error = unfetched(format!("the service responded with {}", head.status));
            return Err(error
                .help("a value that starts with `/` is a path on the service; any other is a file")
                .into());
        }
        Document::parse(&Source::new(path, path, head.decode(&bytes).text))
    }

    /// What is wrong with the answer `head`, and with the redirects that led to it.
    pub fn check(&self, head: &Head, body: Option<&str>, step: &Span) -> Vec<Diagnostic> {
        let answers = head.redirects.iter().map(|redirect| (redirect, None)).chain([(head, body)]);
        answers.filter_map(|(head, body)| self.check_one(head, body, step)).flatten().collect()
    }

    fn check_one(&self, head: &Head, body: Option<&str>, step: &Span) -> Option<Vec<Diagnostic>> {
        let document = self.document().filter(|_| dial::local_port(&head.url) == Ok(self.port))?;
        let found = document.find(&head.method, head.url.path());
        self.tally.lock().get_or_insert_default().note(head, found);
        let answer = ActualResponse { status: head.status, headers: &head.headers, body };
        Some(document.check(&document.operations()[found?], answer, step))
    }

    /// Nothing, unless a test of ours has started.
    pub fn take_coverage(&self) -> Option<Coverage> {
        let (operations, tally) = (self.document()?.operations(), self.tally.lock().take()?);
        let untouched = operations.iter().enumerate().filter(|(index, _)| !tally.touched.contains(index));
        Some(Coverage {
            operations: operations.len(),
            untouched: untouched.map(|(_, operation)| operation.to_string()).collect(),
            undocumented: tally.undocumented.into_iter().collect(),
        })
    }
}

impl Tally {
    fn note(&mut self, head: &Head, operation: Option<usize>) {
        // The service agrees that there is no such operation, or its framework answered by itself.
        let is_expected = matches!(head.status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED)
            || matches!(head.method, Method::HEAD | Method::OPTIONS);
        self.touched.extend(operation);
        if operation.is_none() && !is_expected && self.undocumented.len() < UNDOCUMENTED {
            self.undocumented.insert(format!("{} {}", head.method, clip(head.url.path(), PATH_BYTES)));
        }
    }
}
