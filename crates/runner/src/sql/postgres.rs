//! Runs SQL on Postgres.

use std::pin::pin;

use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use sandtest_spec::limits::JsonBudget;
use sandtest_stack::Stack;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio_postgres::types::{Json, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage, Statement};

use super::guard::TerminateGuard;
use super::text::SqlOutline;
use super::values::{Binary, Parameter};
use super::{Error, Query, Refusal, Rows};
use crate::BODY_LIMIT;

/// How often Postgres checks that the client is still connected, while a statement runs.
const CONNECTION_CHECK: &str = "10ms";

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(refusal) => Self::Refused(Box::new(Refusal {
                server: "Postgres",
                code: refusal.code().code().into(),
                message: refusal.message().into(),
                detail: refusal.detail().map(Into::into),
                hint: refusal.hint().map(Into::into),
            })),
            None => Self::Connection(error),
        }
    }
}

/// Cancelling this ends the statement, and so does the death of this process.
pub(super) async fn execute(stack: &Stack, query: Query<'_>) -> Result<Rows, Error> {
    let outline = SqlOutline::of(query.text);
    let work = async {
        let client = stack.database().await?;
        let guard = TerminateGuard::new(stack, configure(&client, &query).await?);
        let rows = match outline.statements {
            0 => Err(Error::Empty),
            1 => statement(&client, &query, outline.trimmed).await,
            _ => script(&client, &query, outline.opens_transaction).await,
        };
        guard.disarm();
        rows
    };
    tokio::time::timeout(query.timeout, work).await.unwrap_or(Err(Error::TimedOut(query.timeout)))
}

/// Returns the id of the session's server process.
async fn configure(client: &Client, query: &Query<'_>) -> Result<i32, Error> {
    // Postgres's timeout is later than the client's, so that its cancellation is never mistaken for the
    // statement's own error.
    let cancel_after = (query.timeout.as_millis() + 200).min(i32::MAX as u128).to_string();
    let claims = query.claims.map(Value::to_string);
    let names: &[&str] =
        &["statement_timeout", "client_connection_check_interval", "request.jwt.claims", "role"];
    let values: &[Option<&str>] =
        &[Some(&cancel_after), Some(CONNECTION_CHECK), claims.as_deref(), query.role];
    let set = "select pg_backend_pid(), count(set_config(n, v, false)) from unnest($1, $2) as s (n, v) where v is not null";
    match client.query_typed_one(set, &[(&names, Type::TEXT_ARRAY), (&values, Type::TEXT_ARRAY)]).await {
        Ok(row) => Ok(row.try_get(0)?),
        Err(error) => Err(match error.into() {
            Error::Refused(refusal) => Error::Role(refusal.message),
            other => other,
        }),
    }
}

async fn script(client: &Client, query: &Query<'_>, opens_transaction: bool) -> Result<Rows, Error> {
    if !query.params.is_empty() {
        return Err(Error::ScriptWithParameters);
    }
    let mut messages = pin!(client.simple_query_raw(query.text).await?);
    let mut count = 0;
    while let Some(message) = messages.try_next().await? {
        if let SimpleQueryMessage::CommandComplete(rows) = message {
            count = rows;
        }
    }
    if opens_transaction {
        client.batch_execute("commit").await?;
    }
    Ok(Rows { rows: None, count, truncated: false })
}

async fn statement(client: &Client, query: &Query<'_>, text: &str) -> Result<Rows, Error> {
    let mut statement = client.prepare(text).await?;
    if statement.params().len() != query.params.len() {
        return Err(Error::ParameterCount { wanted: statement.params().len(), given: query.params.len() });
    }
    // An anonymous record cannot be sent back for conversion, so it is converted by the query itself.
    let anonymous = [Type::RECORD, Type::RECORD_ARRAY];
    let wrapped = statement.columns().iter().any(|column| anonymous.contains(column.type_()));
    if wrapped {
        let wrapper = format!("with sandtest as ({text}\n) select to_json(sandtest.*) from sandtest");
        statement = client.prepare(&wrapper).await.map_err(conversion)?;
    }

    let mut stream = pin!(client.query_raw(&statement, query.params.iter().map(Parameter)).await?);
    let (mut kept, mut returned, mut bytes) = (Vec::new(), 0, 0);
    while let Some(row) = stream.try_next().await? {
        returned += 1;
        if kept.len() < query.max_rows {
            bytes += row.raw_size_bytes();
            if bytes > BODY_LIMIT {
                return Err(Error::TooLarge);
            }
            kept.push(row);
        }
    }
    let budget = JsonBudget::for_list();
    let rows = if wrapped {
        kept.iter().map(|row| cell(row, 0, &budget)).collect()
    } else {
        to_json(client, &statement, &kept, &budget).await
    };
    Ok(Rows {
        rows: Some(rows?),
        count: stream.rows_affected().unwrap_or(0).max(returned),
        truncated: returned > kept.len() as u64,
    })
}

/// Has Postgres convert the rows, since only it knows every type. Wrapping the statement instead would
/// not work for `SHOW`, `EXPLAIN`, `CALL` or a `WITH` that writes.
async fn to_json(
    client: &Client,
    statement: &Statement,
    rows: &[Row],
    budget: &JsonBudget,
) -> Result<Vec<Value>, Error> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let columns = statement.columns();
    // `void` cannot be a parameter. It is sent as no bytes, which is also the empty text that it stands for.
    let types = columns.iter().map(|column| column.type_());
    let types: Vec<_> =
        types.map(|kind| if *kind == Type::VOID { Type::TEXT } else { kind.clone() }).collect();
    let calls: Vec<_> = (1..=columns.len()).map(|number| format!("to_jsonb(${number})")).collect();
    let converter =
        client.prepare_typed(&format!("select {}", calls.join(", ")), &types).await.map_err(conversion)?;

    let pending: Vec<_> = rows.iter().map(|row| convert(client, &converter, row, budget)).collect();
    try_join_all(pending).await
}

async fn convert(
    client: &Client,
    converter: &Statement,
    row: &Row,
    budget: &JsonBudget,
) -> Result<Value, Error> {
    let cells: Vec<Option<Binary>> =
        (0..row.len()).map(|index| row.try_get(index)).collect::<Result<_, _>>().map_err(conversion)?;
    let params: Vec<_> = cells.iter().map(|cell| cell as _).collect();
    let converted = client.query_one(converter, &params).await.map_err(conversion)?;
    let columns = row.columns().iter().enumerate();
    let entries =
        columns.map(|(index, column)| Ok((column.name().to_owned(), cell(&converted, index, budget)?)));
    entries.collect::<Result<_, _>>().map(Value::Object)
}

/// A column of type `json` or `jsonb`.
fn cell(row: &Row, index: usize, budget: &JsonBudget) -> Result<Value, Error> {
    let json: Option<Json<&RawValue>> = row.try_get(index).map_err(conversion)?;
    let text = json.map_or("null", |json| json.0.get());
    budget.parse(text.as_bytes()).map_err(|error| Error::Conversion(error.to_string()))
}

fn conversion(error: tokio_postgres::Error) -> Error {
    Error::Conversion(
        error.as_db_error().map_or_else(|| error.to_string(), |refusal| refusal.message().to_owned()),
    )
}
