//! OpenAPI 3 and Swagger 2.0 documents: their operations, and whether a response is one that they describe.

mod bounds;
mod check;
mod example;
mod explainer;
mod files;
mod outline;
mod pattern;
mod read;
mod route;
mod schema;
mod translate;

use std::fmt;
use std::sync::Arc;

use http::Method;

pub use self::check::ActualResponse;
pub use self::example::Example;
use self::files::{Files, Location};
use self::route::Route;
use self::schema::LazySchema;
use crate::{Diagnostics, Loader, Source};

/// A document in JSON or YAML. Its schemas are compiled when a response first needs them.
#[derive(Debug)]
pub struct Document {
    files: Files,
    operations: Vec<Operation>,
}

/// A method on a path.
#[derive(Debug)]
pub struct Operation {
    /// The method.
    pub method: Method,
    /// The path as the document has it, such as `/notes/{id}`.
    pub path: String,
    /// The path of its first server, such as `/v1`, or nothing.
    pub base: String,
    /// Whether it has a required parameter or body.
    pub needs_input: bool,
    /// Whether it has security requirements, none of which allows anonymous access.
    pub needs_credentials: bool,
    /// Its parameters and its body.
    inputs: Vec<Location>,
    /// Its path under each server's base path.
    routes: Vec<Route>,
    responses: Vec<Response>,
    /// The location of its `responses`.
    place: Location,
}

#[derive(Debug)]
struct Response {
    /// `200`, `2XX` or `default`.
    status: String,
    headers: Vec<Header>,
    content: Vec<Media>,
    /// The location of its `content`.
    place: Location,
}

#[derive(Debug)]
struct Header {
    name: String,
    /// Where it is said to be required, if it is.
    required: Option<Location>,
    schema: Option<LazySchema>,
}

#[derive(Debug)]
struct Media {
    /// `text/plain`, `text/*` or `*/*`, in lower case and without parameters.
    range: String,
    schema: Option<LazySchema>,
}

impl Document {
    /// Reads a document that is in no file, such as one that a service gave. It cannot refer to other files.
    pub fn parse(source: &Arc<Source>) -> Result<Self, Diagnostics> {
        Self::read(Files::single(source)?)
    }

    pub(crate) fn load(source: &Arc<Source>, loader: &Loader<'_>) -> Result<Self, Diagnostics> {
        Self::read(Files::load(source, loader)?)
    }

    fn read(files: Files) -> Result<Self, Diagnostics> {
        Ok(Self { operations: read::operations(&files)?, files })
    }

    /// The operations, in the document's order.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// Which of the [operations](Self::operations) a request is for. `path` is as it is in the URL.
    pub fn find(&self, method: &Method, path: &str) -> Option<usize> {
        let segments = route::segments(path);
        let operations = self.operations.iter().enumerate().filter(|(_, it)| it.method == method);
        let routes = operations.flat_map(|(index, it)| it.routes.iter().map(move |route| (index, route)));
        let matching = routes.filter(|(_, route)| route.matches(&segments));
        matching.min_by_key(|(_, route)| route.rank()).map(|(index, _)| index)
    }

    /// The harmless flaws of the schemas that have been compiled so far.
    pub fn warnings(&self) -> Vec<String> {
        self.files.warnings()
    }

    /// Compiles every schema now, to find those that cannot be used.
    pub fn check_schemas(&self) -> Result<(), Diagnostics> {
        let mut errors = Diagnostics::default();
        for response in self.operations.iter().flat_map(|operation| &operation.responses) {
            let of_headers = response.headers.iter().map(|header| &header.schema);
            let json = response.content.iter().filter(|media| check::may_be_json(&media.range));
            for schema in of_headers.chain(json.map(|media| &media.schema)).flatten() {
                errors.keep(schema.compiled(&self.files));
            }
        }
        errors.or_ok(())
    }
}

impl Operation {
    /// The statuses that it lists: `200`, `4XX`, `default`.
    pub fn statuses(&self) -> impl Iterator<Item = &str> {
        self.responses.iter().map(|response| response.status.as_str())
    }
}

/// `GET /notes/{id}`.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}
