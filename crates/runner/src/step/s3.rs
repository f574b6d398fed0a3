//! `s3` steps, which read an object, write one, or list those under a prefix.

use std::path::PathBuf;

use async_trait::async_trait;
use http::{HeaderMap, Method, header};
use sandtest_s3::{Client, Object, http_client, presign};
use sandtest_spec::config::S3;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{anything, key, matched, required, string, text};
use sandtest_spec::{Matcher, Spanned};
use serde_json::json;

use super::request::{self, Request, RequestExpect};
use super::sql::ROW_LIMIT;
use super::{Action, Attempt, CaptureSource, Effect, Input, Kind, TestContext};
use crate::{Items, Observed, Result};

const BODIES: &[&str] = &["body", "json", "file"];

pub(super) const KIND: Kind = Kind {
    main: required("s3", "BUCKET/KEY, or a BUCKET/PREFIX/ to list", string),
    keys: &[
        key("body", "Text to store as the object", text),
        key("json", "JSON to store as the object", anything),
        key("file", "A file to store as the object", string),
    ],
    expect: &[
        matched("status", "The status; any 2xx by default, and 404 for no such object"),
        matched("headers", "The object's headers, in any case"),
        matched("json", "The object as JSON"),
        matched("body", "The object as text"),
        matched("rows", "The listed objects, each with its key and size"),
        matched("count", "How many objects are listed"),
    ],
    title_prefix: "s3: ",
    read,
};

/// A request for one object, by a presigned URL.
#[derive(Debug)]
struct Transfer(Request);

#[derive(Debug)]
struct Listing {
    settings: S3,
    bucket: String,
    prefix: String,
    rows: Option<Matcher>,
    count: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, table, main, defaults, .. } = *input;
    let (settings, path) = (input.resource(S3::NAME, defaults.config.s3.as_ref())?, scope.text(main)?);
    let (body, expect) = (table.at_most_one(BODIES)?, input.expect()?);
    let expects = |keys: &[&str]| keys.iter().find_map(|key| expect?.entry(key));
    let (bucket, key) = path.split_once('/').unwrap_or((&path, ""));
    // A variable may yet turn out to be a key or a prefix.
    let is_listing = if scope.is_unresolved(main) {
        expects(&["rows", "count"]).is_some()
    } else {
        key.is_empty() || key.ends_with('/')
    };
    if is_listing {
        if let Some(entry) = body.or(expects(&["status", "headers", "json", "body"])) {
            return Err(entry.error(format!("`{}` is for one object, and this step lists many", entry.key)));
        }
        let (rows, count) = (input.matcher("rows", Shape::ROWS)?, input.matcher("count", Shape::Integer)?);
        return Ok(Box::new(Listing {
            settings: settings.clone(),
            bucket: bucket.into(),
            prefix: key.into(),
            rows,
            count,
        }));
    }
    if let Some(entry) = expects(&["rows", "count"]) {
        return Err(entry.error(format!("`{}` is for a listing", entry.key)).help("end the path with `/`"));
    }
    let (bucket, key) = if scope.is_unresolved(main) { ("bucket", "key") } else { (bucket, key) };
    if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
        || key.split('/').any(|part| ["", ".", ".."].contains(&part))
    {
        return Err(main.expected("`BUCKET/KEY`, with no empty part, `.` or `..`"));
    }
    Ok(Box::new(Transfer(Request {
        method: if body.is_some() { Method::PUT } else { Method::GET },
        url: presign(settings, bucket, key, body.is_some(), input.now().into())
            .map_err(|error| main.error(error.to_string()))?,
        headers: HeaderMap::new(),
        removed_headers: vec![header::COOKIE],
        basic: None,
        body: body.map(|entry| request::read_body(scope, entry)).transpose()?,
        follow: false,
        open: None,
        concurrently: None,
        expect: RequestExpect {
            status: input.matcher("status", Shape::Integer)?,
            headers: input.matcher("headers", Shape::Headers)?,
            json: input.matcher("json", Shape::Any)?,
            body: input.matcher("body", Shape::Text)?,
            ..RequestExpect::default()
        },
    })))
}

#[async_trait]
impl Action for Transfer {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        self.0.files()
    }

    fn effect(&self) -> Effect {
        if self.0.body.is_some() { Effect::ChangesData } else { Effect::None }
    }

    fn refuse_capture(&self, source: &CaptureSource) -> Option<&'static str> {
        self.0.refuse_capture(source)
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        // The next step gets its own client back.
        test.client = http_client(test.stack.sandbox()).into();
        self.0.run(test, attempt).await
    }
}

#[async_trait]
impl Action for Listing {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        Effect::None
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let (deadline, client) = (attempt.deadline, Client::new(test.stack.sandbox(), &self.settings));
        match deadline.limit(client.list(&self.bucket, &self.prefix, ROW_LIMIT)).await {
            None => attempt.fail(format!("the listing did not end in {deadline}")),
            Some(Err(error)) => attempt.fail(error),
            Some(Ok(objects)) if objects.len() > ROW_LIMIT => {
                attempt
                    .fail_with_help(format!("a step can list {ROW_LIMIT} objects"), "give a longer prefix");
            }
            Some(Ok(objects)) => {
                let rows: Vec<_> =
                    objects.iter().map(|Object { key, size }| json!({ "key": key, "size": size })).collect();
                attempt.observed = Some(Observed::Rows(Items::first(&rows, rows.len() as u64)));
                attempt.check(self.count.as_ref(), "count", &rows.len().into());
                let rows = rows.into();
                attempt.check(self.rows.as_ref(), "rows", &rows);
                attempt.capture_from(&rows);
            }
        }
        Ok(())
    }
}
