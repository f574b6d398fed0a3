//! Writes a test file from a Postman collection, a `.http` file or a HAR file.
//!
//! Each format's reader gives a [`Collection`], whose texts may hold `{{variables}}`. What cannot be carried over
//! makes a skipped test that says so. No credential is copied.

mod har;
mod http_file;
mod postman;
mod variables;
mod write;

use indexmap::IndexMap;
use sandtest_spec::{Invalid, parse_json};

/// How many requests one file may have.
const MAX_REQUESTS: usize = 10_000;

/// A test file, and what its user has yet to do.
#[derive(Debug)]
pub struct Imported {
    /// The file.
    pub yaml: String,
    /// How many tests it has.
    pub tests: usize,
    /// How many of those are skipped.
    pub skipped: usize,
    /// The variables that need a value.
    pub to_fill_in: Vec<String>,
}

#[derive(Default)]
struct Collection {
    /// `None` for a format that has no variables.
    variables: Option<IndexMap<String, String>>,
    tests: Vec<Test>,
}

#[derive(Default)]
struct Test {
    name: String,
    requests: Vec<Request>,
    /// What could not be carried over.
    skip: Option<String>,
}

#[derive(Default)]
struct Request {
    method: String,
    url: String,
    headers: Pairs,
    basic: Option<(String, String)>,
    body: Body,
    status: Option<u64>,
    follow: bool,
}

#[derive(Default)]
enum Body {
    #[default]
    None,
    Text(String),
    Form(Pairs),
    Multipart(Pairs),
    Graphql {
        query: String,
        variables: String,
    },
}

type Pairs = Vec<(String, String)>;

/// Converts `text`, whose format it finds out. `check` says what is wrong with a test file, if anything.
pub fn import(text: &str, check: &dyn Fn(&str) -> Option<String>) -> Result<Imported, Invalid> {
    let is_json = text.trim_start().strip_prefix(['{', '[']).is_some_and(|rest| !rest.starts_with('{'));
    let collection = if is_json {
        let json = parse_json(text.as_bytes())
            .map_err(|error| Invalid::new(format!("it is not valid JSON: {error}")))?;
        // Postman's API wraps the collection.
        match json.get("collection").unwrap_or(&json) {
            json if json["item"].is_array() => postman::read(json),
            json if json["log"]["entries"].is_array() => har::read(json),
            _ => {
                return Err(Invalid::new("it is neither a Postman collection nor a HAR file")
                    .help("export a collection as version 2.1"));
            }
        }
    } else {
        http_file::read(text)
    };
    match collection.tests.iter().map(|test| test.requests.len()).sum() {
        0 if !is_json => {
            Err(Invalid::new("it does not begin as JSON, and has no request in the .http format")
                .help("remove any text around the JSON of a collection or a HAR file"))
        }
        0 => Err(Invalid::new("it has no request to an API")),
        1..=MAX_REQUESTS => Ok(write::file(&collection, check)),
        _ => Err(Invalid::new(format!("it has more than {MAX_REQUESTS} requests")).help("split it")),
    }
}

impl Test {
    /// The first reason stays.
    fn skip(&mut self, reason: impl Into<String>) {
        self.skip.get_or_insert(reason.into());
    }
}

#[cfg(test)]
mod tests;
