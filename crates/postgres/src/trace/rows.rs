//! The rows that the app inserted, updated and deleted.

use std::time::SystemTime;

use tokio_postgres::types::{Json, Type};
use tokio_postgres::{Client, Error, Row};

use super::record::{Column, changed_row};
use super::{Change, GROUPS, RowChanges, Trace};

const IS_INSTALLED: &str = "SELECT to_regclass('information_schema.sandtest_rows') IS NOT NULL";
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
    let is_installed = client.query_typed_one(IS_INSTALLED, &[]).await?.try_get(0)?;
    let sql = match (is_wanted, is_installed) {
        (true, false) => concat!(include_str!("sql/install.sql"), include_str!("sql/watch.sql")),
        (true, true) => include_str!("sql/watch.sql"),
        (false, true) => UNINSTALL,
        (false, false) => return Ok(()),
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
        count: group.try_get::<_, i64>("count")?.unsigned_abs(),
        count_is_partial: group.try_get("count_is_partial")?,
        rows: old?.into_iter().zip(new?).map(|(old, new)| changed_row(&columns, old, new)).collect(),
    })
}
