//! `mongodb` steps.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_mongodb::{Client, Reply};
use sandtest_spec::config::Mongodb;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{key, matched, of_type, required, text};
use sandtest_spec::{Matcher, Spanned, clip_json};
use serde_json::Value;

use super::sql::ROW_LIMIT;
use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::{Items, Observed, Result};

/// Commands that surely change nothing. An aggregation may write.
const READING: &[&str] = &["count", "distinct", "find", "listCollections", "listIndexes"];

pub(super) const KIND: Kind = Kind {
    main: required("mongodb", "A database command, such as { find: users }", || {
        of_type(["object", "string"])
    }),
    keys: &[key("database", "The database to run it in; by default that of [mongodb]", text)],
    expect: &[
        matched("rows", "The documents that it returns"),
        matched("count", "How many documents it returned, counted, matched or wrote"),
        matched("json", "The whole reply"),
        matched("error", "The number of the error that it must fail with"),
    ],
    title_prefix: "mongodb: ",
    read,
};

#[derive(Debug)]
struct Command {
    /// In extended JSON, with the command's name first.
    document: Value,
    database: String,
    rows: Option<Matcher>,
    count: Option<Matcher>,
    json: Option<Matcher>,
    error: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, table, main, defaults, .. } = *input;
    let settings = input.resource(Mongodb::NAME, defaults.config.mongodb.as_ref())?;
    if let Some(table) = input.expect()? {
        table.check_exclusive(
            &["error"],
            &["rows", "count", "json"],
            "a command that fails has no result",
        )?;
    }
    Ok(Box::new(Command {
        document: scope.object(main)?,
        database: table
            .optional("database", |node| scope.text(node))?
            .unwrap_or_else(|| settings.database.clone()),
        rows: input.matcher("rows", Shape::ROWS)?,
        count: input.matcher("count", Shape::Integer)?,
        json: input.matcher("json", Shape::Any)?,
        error: input.matcher("error", Shape::Integer)?,
    }))
}

#[async_trait]
impl Action for Command {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        let name = self.document.as_object().and_then(|fields| fields.keys().next());
        if name.is_some_and(|name| READING.contains(&name.as_str())) {
            Effect::None
        } else {
            Effect::ChangesData
        }
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let (deadline, sandbox) = (attempt.deadline, test.stack.sandbox());
        let running = async {
            Client::connect(sandbox).await?.run(&self.database, self.document.clone(), ROW_LIMIT).await
        };
        match deadline.limit(running).await {
            None => attempt.fail(format!("no reply came in {deadline}")),
            Some(Err(error)) => attempt.fail(error),
            Some(Ok(Err(refusal))) => {
                attempt.check_refusal(
                    self.error.as_ref(),
                    Mongodb::TITLE,
                    &refusal.code.into(),
                    &refusal.message,
                );
            }
            Some(Ok(Ok(reply))) => self.check(reply, attempt),
        }
        Ok(())
    }
}

impl Command {
    /// Captures are taken from the documents, or else from the whole reply.
    fn check(&self, Reply { whole, documents, count }: Reply, attempt: &mut Attempt) {
        attempt.check_no_refusal(self.error.as_ref());
        attempt.check(self.json.as_ref(), "json", &whole);
        match (count, &self.count) {
            (None, Some(_)) => {
                attempt.fail_with_help("this command has no count", "expect its reply as `json`")
            }
            _ => attempt.check(self.count.as_ref(), "count", &count.into()),
        }
        let Some((documents, count)) = documents.zip(count) else {
            attempt.observed = Some(Observed::Reply { value: clip_json(&whole) });
            if self.rows.is_some() {
                attempt.fail_with_help("this command returns no documents", "expect its reply as `json`");
            }
            return attempt.capture_from(&whole);
        };
        attempt.observed = Some(Observed::Rows(Items::first(&documents, count)));
        if count > documents.len() as u64 && (self.rows.is_some() || attempt.has_captures()) {
            let problem = format!("{count} documents came back, and a step can look at {ROW_LIMIT}");
            return attempt.fail_with_help(problem, "find fewer, or expect only `count`");
        }
        let rows = documents.into();
        attempt.check(self.rows.as_ref(), "rows", &rows);
        attempt.capture_from(&rows);
    }
}
