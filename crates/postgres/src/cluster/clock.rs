//! Tells whether a database holds the time at which it was filled.
//!
//! A false positive only costs a rebuild, and a value such as `now() - interval '18 years'` looks like any
//! other date. So every date and time counts, wherever it came from.

use std::ops::Range;
use std::time::SystemTime;

use sandtest_resource::sql_files::LEDGERS;
use sandtest_sandbox::Sandbox;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use crate::client::connect_as_admin;
use crate::migrations::Step;
use crate::sql::{Item, Statement, split};
use crate::{Definition, Error};

/// The functions and literals that give the time.
const CLOCK_WORDS: &[&str] = &[
    "clock_timestamp",
    "current_date",
    "current_time",
    "current_timestamp",
    "localtime",
    "localtimestamp",
    "now",
    "statement_timestamp",
    "timeofday",
    "today",
    "tomorrow",
    "transaction_timestamp",
    "uuid_generate_v1",
    "uuidv7",
    "yesterday",
];

/// When a cluster that has had `steps` applied since `started` may be used. `None` if at any time.
pub(crate) async fn validity(
    definition: &Definition,
    sandbox: &Sandbox,
    steps: &[Step],
    started: SystemTime,
) -> Result<Option<Range<SystemTime>>, Error> {
    let admin = connect_as_admin(sandbox, &definition.config.database).await?;
    let mut is_dated = holds_time(&admin, steps).await?;
    let others = "SELECT datname::text FROM pg_database \
                  WHERE datallowconn AND datname NOT IN (current_database(), 'template1')";
    for other in admin.query_typed(others, &[]).await? {
        is_dated = is_dated || holds_time(&connect_as_admin(sandbox, other.try_get(0)?).await?, &[]).await?;
    }
    if !is_dated {
        return Ok(None);
    }
    // `current_date` follows the database's own time zone.
    let end = "SELECT least($1 + interval '1 hour', date_trunc('day', $1) + interval '1 day', \
               date_trunc('day', $1, 'UTC') + interval '24 hours')";
    Ok(Some(started..admin.query_typed_one(end, &[(&started, Type::TIMESTAMPTZ)]).await?.try_get(0)?))
}

/// Whether what `steps` did to the database of `admin` may depend on when they ran. It errs towards yes.
async fn holds_time(admin: &Client, steps: &[Step]) -> Result<bool, Error> {
    if steps.iter().any(reads_clock) {
        return Ok(true);
    }
    let found = admin.query_typed_one(include_str!("clock.sql"), &[(&LEDGERS, Type::TEXT_ARRAY)]).await?;
    let (in_catalog, in_rows, tables): (bool, &str, Vec<&str>) =
        (found.try_get(0)?, found.try_get(1)?, found.try_get(2)?);
    if in_catalog {
        return Ok(true);
    }
    for table in tables {
        let search = format!("SELECT FROM ONLY {table} t WHERE ROW(t.*)::text ~ $1 LIMIT 1");
        if !admin.query_typed(&search, &[(&in_rows, Type::TEXT)]).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the SQL of `step` reads the clock. This finds uses that store no date, such as the day of the week.
fn reads_clock(step: &Step) -> bool {
    let Step::Sql(script) = step else { return false };
    let included = script.attachments.values().filter_map(|bytes| str::from_utf8(bytes).ok());
    let mut items = included.chain([script.text.as_str()]).flat_map(split);
    items.any(|item| matches!(item, Item::Statement(statement) if evaluates_clock(&statement)))
}

fn evaluates_clock(statement: &Statement<'_>) -> bool {
    let mut words = statement.text.split(|c: char| !c.is_alphanumeric() && c != '_');
    if !words.any(|word| CLOCK_WORDS.iter().any(|clock| word.eq_ignore_ascii_case(clock))) {
        return false;
    }
    // A default, a view or a function reads the clock only when it is used.
    let defines = ["create", "alter", "comment"].iter().any(|verb| statement.starts_with(verb));
    let fills = statement.contains("materialized view")
        || statement.contains("table") && statement.contains("select");
    !defines || fills
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::statements;

    #[test]
    fn a_statement_that_only_defines_does_not_read_the_clock() {
        for (sql, expected) in [
            ("insert into t values (extract(dow from NOW()))", true),
            ("do $$ begin if current_date > '2001-01-01' then create table t (); end if; end $$", true),
            ("create table t as select to_char('today'::date, 'Day')", true),
            ("create table t (at timestamptz default now())", false),
            ("create view v as select now()", false),
            ("insert into t (known, snow) values (1, 2)", false),
        ] {
            assert_eq!(statements(sql).any(|statement| evaluates_clock(&statement)), expected, "{sql}");
        }
    }
}
