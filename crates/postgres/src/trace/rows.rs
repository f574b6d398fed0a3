//! The rows that the app inserted, updated and deleted.

use std::time::SystemTime;

use tokio_postgres::types::{Json, Type};
use tokio_postgres::{Client, Error, Row};

use super::record::{Column, changed_row};
use super::{Change, GROUPS, RowChanges, Trace};

/// Whether the notes exist, and whether they have the newest column, which those of a stored database may lack.
const IS_INSTALLED: &str = "SELECT count(*) > 0, count(*) FILTER (WHERE attname = 'functions') > 0 FROM pg_attribute \
                            WHERE attrelid = to_regclass('information_schema.sandtest_rows')";
const UNINSTALL: &str = "DROP FUNCTION information_schema.sandtest_note_row, information_schema.sandtest_forget_rows \
                         CASCADE; DROP TABLE information_schema.sandtest_rows";
/// Empties the notes if they have grown large.
pub(crate) const FORGET: &str = "SELECT information_schema.sandtest_forget_rows(2)";
/// Like [`FORGET`], for a stack that is never reset. Its threshold is much higher, since another client may
/// be about to read.
const FORGET_RARELY: &str = "SELECT information_schema.sandtest_forget_rows(64)";

/// How many of the tables without a trigger are named.
const NAMED: usize = 3;

/// Starts or stops noting the changes to every table. A database that is as it should be is left alone.
pub(crate) async fn watch(client: &Client, is_wanted: bool) -> Result<(), Error> {
    let found = client.query_typed_one(IS_INSTALLED, &[]).await?;
    let (is_installed, is_current) = (found.try_get(0)?, found.try_get(1)?);
    if is_installed && !(is_wanted && is_current) {
        client.batch_execute(UNINSTALL).await?;
    }
    let sql = match (is_wanted, is_current) {
        (true, false) => concat!(include_str!("sql/install.sql"), include_str!("sql/watch.sql")),
        (true, true) => include_str!("sql/watch.sql"),
        (false, _) => return Ok(()),
    };
    client.batch_execute(sql).await
}

/// What has been committed of the changes that were made from `start` on, as a trace without statements.
pub(crate) async fn read(client: &Client, start: SystemTime) -> Result<Trace, Error> {
    let mut trace = Trace::default();
    let parameters = [(&start as _, Type::TIMESTAMPTZ)];
    let (groups, unwatched) = tokio::try_join!(
        client.query_typed(include_str!("sql/changed_rows.sql"), &parameters),
        client.query_typed(include_str!("sql/unwatched.sql"), &[]),
    )?;
    for group in groups {
        let changes = changes(&group)?;
        if trace.rows.len() < GROUPS {
            trace.rows.push(changes);
        } else {
            trace.omitted_rows += changes.count;
        }
    }
    let names: Vec<&str> =
        unwatched.iter().take(NAMED).map(|row| row.try_get(0)).collect::<Result<_, _>>()?;
    if !names.is_empty() {
        let more = if unwatched.len() > NAMED { ", …" } else { "" };
        trace.notes.push(format!(
            "rows are not traced in tables newer than the baseline: {}{more}",
            names.join(", ")
        ));
    }
    client.batch_execute(FORGET_RARELY).await?;
    Ok(trace)
}

fn changes(group: &Row) -> Result<RowChanges, Error> {
    let Json(columns): Json<Vec<Column>> = group.try_get("columns")?;
    let [old, new] = ["old_rows", "new_rows"].map(|name| group.try_get::<_, Vec<Option<&str>>>(name));
    Ok(RowChanges {
        table: group.try_get("name")?,
        change: match group.try_get("operation")? {
            "INSERT" => Change::Inserted,
            "UPDATE" => Change::Updated,
            _ => Change::Deleted,
        },
        cause: group.try_get("cause")?,
        count: group.try_get::<_, i64>("count")?.unsigned_abs(),
        count_is_partial: group.try_get("count_is_partial")?,
        rows: old?.into_iter().zip(new?).map(|(old, new)| changed_row(&columns, old, new)).collect(),
    })
}
