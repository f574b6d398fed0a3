//! `valkey` steps.

use std::path::PathBuf;

use async_trait::async_trait;
use sandtest_spec::config::Valkey;
use sandtest_spec::read::{self, Shape};
use sandtest_spec::schema::{integer, key, list, matched, required, text};
use sandtest_spec::{Invalid, Matcher, Spanned, clip_json};

use super::{Action, Attempt, Effect, Input, Kind, TestContext};
use crate::{Observed, Result};

/// Commands that surely change nothing. Any other is taken for a write.
const READING: &[&str] = &[
    "DBSIZE",
    "EXISTS",
    "GET",
    "HEXISTS",
    "HGET",
    "HGETALL",
    "HKEYS",
    "HLEN",
    "HMGET",
    "KEYS",
    "LINDEX",
    "LLEN",
    "LRANGE",
    "MGET",
    "PTTL",
    "SCARD",
    "SISMEMBER",
    "SMEMBERS",
    "STRLEN",
    "TTL",
    "TYPE",
    "XLEN",
    "XRANGE",
    "ZCARD",
    "ZRANGE",
    "ZSCORE",
];

pub(super) const KIND: Kind = Kind {
    main: required("valkey", "A command and its arguments", || list(text())),
    keys: &[key("database", "The number of the database; 0 by default", integer)],
    expect: &[
        matched("json", "The reply"),
        matched("error", "The first word of the error that it must fail with"),
    ],
    title_prefix: "valkey: ",
    read,
};

#[derive(Debug)]
struct Command {
    /// Never empty.
    words: Vec<String>,
    database: u32,
    json: Option<Matcher>,
    error: Option<Matcher>,
}

fn read(input: &Input<'_>) -> read::Result<Box<dyn Action>> {
    let Input { scope, table, main, defaults, .. } = *input;
    input.resource(Valkey::NAME, defaults.config.valkey.as_ref())?;
    let Ok(words @ [_, ..]) = main.list() else { return Err(main.expected("a list such as `[GET, key]`")) };
    if let Some(table) = input.expect()? {
        table.check_exclusive(&["error"], &["json"], "a command that fails has no reply")?;
    }
    let number = |text: &str| text.parse().map_err(|_| Invalid::new("expected the number of a database"));
    Ok(Box::new(Command {
        words: words.iter().map(|word| scope.text(word)).collect::<Result<_, _>>()?,
        database: table.or_default("database", |node| scope.parse(node, "0", number))?,
        json: input.matcher("json", Shape::Any)?,
        error: input.matcher("error", Shape::Text)?,
    }))
}

#[async_trait]
impl Action for Command {
    fn files(&self) -> Vec<&Spanned<PathBuf>> {
        Vec::new()
    }

    fn effect(&self) -> Effect {
        let only_reads = READING.iter().any(|name| name.eq_ignore_ascii_case(&self.words[0]));
        if only_reads { Effect::None } else { Effect::ChangesData }
    }

    async fn run(&self, test: &mut TestContext<'_>, attempt: &mut Attempt) -> Result<()> {
        let deadline = attempt.deadline;
        match deadline.limit(sandtest_valkey::run(test.stack.sandbox(), self.database, &self.words)).await {
            None => attempt.fail(format!("no reply came in {deadline}")),
            Some(Err(error)) => attempt.fail(error),
            Some(Ok(Err(refusal))) => {
                attempt.check_refusal(
                    self.error.as_ref(),
                    Valkey::TITLE,
                    &refusal.code.into(),
                    &refusal.message,
                );
            }
            Some(Ok(Ok(reply))) => {
                attempt.observed = Some(Observed::Reply { value: clip_json(&reply) });
                attempt.check_no_refusal(self.error.as_ref());
                attempt.check(self.json.as_ref(), "json", &reply);
                attempt.capture_from(&reply);
            }
        }
        Ok(())
    }
}
