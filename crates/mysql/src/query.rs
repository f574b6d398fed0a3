//! Runs a test's SQL, and gives its rows as JSON.

use std::time::Duration;

use mysql_async::consts::ColumnType;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{Column, Conn, QueryResult, Row, Value as SqlValue};
use sandtest_logging::LogIgnored;
use sandtest_resource::trace::StatementError;
use sandtest_sandbox::Sandbox;
use sandtest_server::{Error, Result};
use serde_json::Value;

use crate::client::{connect, failure};

const BINARY_CHARSET: u16 = 63;
const MAX_RESULT_BYTES: usize = 256 << 20;

/// How a test's SQL went.
pub enum Outcome {
    /// It ran, and has been committed.
    Done {
        /// The first rows of the last statement that has any.
        rows: Vec<Value>,
        /// How many rows that statement returned, or else how many the last one matched.
        count: u64,
        /// Whether it returned more rows than were kept.
        truncated: bool,
    },
    /// The server refused a statement.
    Refused(StatementError),
    /// It has been stopped.
    TimedOut,
}

/// Runs one statement with `params` for its `?`, or several without any, on a connection of their own.
pub async fn execute(
    sandbox: &Sandbox,
    database: &str,
    text: &str,
    params: &[Value],
    max_rows: usize,
    timeout: Duration,
) -> Result<Outcome> {
    let mut connection = connect(sandbox, Some(database)).await?;
    let id = connection.id();
    match tokio::time::timeout(timeout, run(&mut connection, text, params, max_rows)).await {
        Ok(Ok(outcome)) => Ok(outcome),
        Ok(Err(mysql_async::Error::Server(error))) => {
            let detail = Some(format!("MySQL error {}", error.code));
            Ok(Outcome::Refused(StatementError { code: error.state, message: error.message, detail }))
        }
        Ok(Err(mysql_async::Error::Other(error))) => Err(Error::Failed(error.to_string())),
        Ok(Err(error)) => Err(failure(error)),
        Err(_) => {
            // The statement may have ended meanwhile.
            connect(sandbox, None).await?.query_drop(format!("KILL {id}")).await.log_ignored();
            Ok(Outcome::TimedOut)
        }
    }
}

async fn run(
    connection: &mut Conn,
    text: &str,
    params: &[Value],
    max_rows: usize,
) -> mysql_async::Result<Outcome> {
    let outcome = if params.is_empty() {
        collect(connection.query_iter(text).await?, max_rows).await?
    } else {
        let params: Vec<_> = params.iter().map(parameter).collect();
        collect(connection.exec_iter(text, params).await?, max_rows).await?
    };
    connection.query_drop("COMMIT").await?;
    Ok(outcome)
}

async fn collect(
    mut result: QueryResult<'_, '_, impl Protocol>,
    max_rows: usize,
) -> mysql_async::Result<Outcome> {
    let (mut rows, mut returned, mut bytes) = (Vec::new(), None, 0);
    while !result.is_empty() {
        if !result.columns_ref().is_empty() {
            (rows, returned) = (Vec::new(), Some(0));
        }
        while let Some(row) = result.next().await? {
            returned = returned.map(|count| count + 1);
            if rows.len() < max_rows {
                rows.push(object(row, &mut bytes));
            }
            if bytes > MAX_RESULT_BYTES {
                let problem = format!(
                    "the rows are larger than the limit of {} MiB; select less",
                    MAX_RESULT_BYTES >> 20
                );
                return Err(mysql_async::Error::Other(problem.into()));
            }
        }
    }
    let truncated = returned.is_some_and(|count| count > rows.len() as u64);
    Ok(Outcome::Done { rows, count: returned.unwrap_or(result.affected_rows()), truncated })
}

/// A fraction goes as text, which a `DECIMAL` takes without rounding.
fn parameter(value: &Value) -> SqlValue {
    match value {
        Value::Null => SqlValue::NULL,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) if let Some(whole) = number.as_i64() => whole.into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

fn object(row: Row, bytes: &mut usize) -> Value {
    let columns = row.columns();
    let field = |(column, value): (&Column, SqlValue)| {
        let text = match value {
            SqlValue::NULL => return (column.name_str().into_owned(), Value::Null),
            SqlValue::Bytes(text) => text,
            typed => as_text(column, &typed).into(),
        };
        *bytes += text.len() + size_of::<Value>();
        (column.name_str().into_owned(), json(column, &text))
    };
    columns.iter().zip(row.unwrap()).map(field).collect()
}

/// The text that a statement without parameters would have given.
fn as_text(column: &Column, value: &SqlValue) -> String {
    match *value {
        SqlValue::Date(year, month, day, hour, minute, second, micros)
            if column.column_type() != ColumnType::MYSQL_TYPE_DATE =>
        {
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{micros:06}")
        }
        SqlValue::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}")
        }
        _ => value.as_sql(true).replace('\'', ""),
    }
}

/// Values look as Postgres's `to_jsonb` has them.
fn json(column: &Column, bytes: &[u8]) -> Value {
    use ColumnType::{
        MYSQL_TYPE_BIT, MYSQL_TYPE_DATE, MYSQL_TYPE_DATETIME, MYSQL_TYPE_JSON, MYSQL_TYPE_TIME,
        MYSQL_TYPE_TIMESTAMP,
    };
    let text = String::from_utf8_lossy(bytes);
    match column.column_type() {
        MYSQL_TYPE_BIT => bytes.iter().fold(0_u64, |bits, &byte| bits << 8 | u64::from(byte)).into(),
        MYSQL_TYPE_JSON => sandtest_spec::parse_json(bytes).unwrap_or_else(|_| text.into()),
        MYSQL_TYPE_DATE | MYSQL_TYPE_DATETIME | MYSQL_TYPE_TIME | MYSQL_TYPE_TIMESTAMP => {
            let text =
                if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
            text.replace(' ', "T").into()
        }
        kind if kind.is_numeric_type() => {
            // A `ZEROFILL` column has zeros in front, which JSON does not allow.
            let whole = text.parse::<u64>().map(Value::from).ok();
            whole.or_else(|| text.parse().ok().map(Value::Number)).unwrap_or_else(|| text.into())
        }
        _ if column.character_set() == BINARY_CHARSET => format!("\\x{}", hex::encode(bytes)).into(),
        _ => text.into(),
    }
}
