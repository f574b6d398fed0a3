//! The app's statements, as `performance_schema` has them.
//!
//! Nothing is read until a trace or a count is wanted. A mark is the server's time in picoseconds.

use std::sync::LazyLock;
use std::time::Duration;

use async_trait::async_trait;
use indexmap::IndexMap;
use mysql_async::Conn;
use mysql_async::prelude::{FromRow, Queryable};
use regex::Regex;
use sandtest_logging::LogIgnored;
use sandtest_resource::trace::{Mark, Statement, StatementError, Tally, Trace, Uncounted};
use sandtest_sandbox::Sandbox;
use sandtest_server::{Result, SqlTracer};
use sandtest_spec::config::Mysql;
use tokio::sync::Mutex;

use crate::client::{connect, failure};

/// How many statements the server remembers.
pub(crate) const HISTORY_SIZE: u64 = 10_000;
const DEADLINE: Duration = Duration::from_secs(10);
const PICOSECONDS_PER_MS: f64 = 1e9;
const NOW: &str = "SELECT timer_start FROM performance_schema.events_statements_current \
                   WHERE thread_id = PS_CURRENT_THREAD_ID()";

/// Transaction control and settings, after any comments. As on Postgres, they do not count as queries.
static UNCOUNTED: LazyLock<Regex> = LazyLock::new(|| {
    let comments = r"(?:\s|/\*!\d*|/\*[^!](?:[^*]|\*+[^*/])*\*+/|(?:--\s|#)[^\n]*\n)*";
    let words = "begin|commit|release|rollback|savepoint|set|start|use|xa";
    Regex::new(&format!(r"(?is)^{comments}(?:{words})\b")).expect("the pattern is a constant")
});

/// The thread, the event, its kind, text and digest, its duration, whether it has ended, its error's code and
/// message, and its start.
type Row = (u64, u64, String, Option<String>, Option<String>, u64, bool, Option<String>, Option<String>, u64);

pub(crate) fn leave_out_our_statements() -> String {
    format!(
        "INSERT IGNORE INTO performance_schema.setup_actors VALUES ('%', '{}', '%', 'YES', 'NO')",
        Mysql::ADMIN
    )
}

#[derive(Default)]
pub(crate) struct History {
    connection: Mutex<Option<Conn>>,
    /// The totals, and the time until which they have been counted.
    counted: Mutex<Option<(Tally, u64)>>,
}

/// The statements that began between two times.
struct Period {
    end: u64,
    /// Each with its thread, and what it has in common with those that differ only in their values.
    statements: Vec<(u64, String, Statement)>,
    is_complete: bool,
}

impl History {
    /// Runs a query on the kept connection, or on a new one if the app has ended that.
    async fn query<T: FromRow + Send + 'static>(&self, sandbox: &Sandbox, sql: &str) -> Result<Vec<T>> {
        let mut kept = self.connection.lock().await;
        let work = async {
            // The connection is put back only after a whole reply, in case this is cancelled.
            if let Some(mut connection) = kept.take()
                && let Ok(rows) = connection.query(sql).await
            {
                *kept = Some(connection);
                return Ok(rows);
            }
            let mut connection = connect(sandbox, None).await?;
            let rows = connection.query(sql).await.map_err(failure)?;
            *kept = Some(connection);
            Ok(rows)
        };
        tokio::time::timeout(DEADLINE, work).await.map_err(failure)?
    }

    async fn now(&self, sandbox: &Sandbox) -> Result<u64> {
        let times = self.query::<Option<u64>>(sandbox, NOW).await?;
        times.into_iter().flatten().next().ok_or_else(|| failure("performance_schema times no statements"))
    }

    async fn since(&self, sandbox: &Sandbox, start: u64) -> Result<Period> {
        let end = self.now(sandbox).await?;
        // The time starts again with each server.
        let start = if start > end { 0 } else { start };
        let select = |table: &str, condition: &str| {
            format!(
                "SELECT thread_id, event_id, event_name, sql_text, digest, timer_wait, end_event_id IS NOT NULL, \
                 IF(mysql_errno <> 0 AND errors > 0, returned_sqlstate, NULL), message_text, timer_start \
                 FROM performance_schema.events_statements_{table} \
                 WHERE nesting_event_level = 0 AND timer_start > {start} AND timer_start < {end} {condition}"
            )
        };
        // A statement enters the history only after its reply is sent, and is a current one until then.
        let of_app =
            "AND thread_id IN (SELECT thread_id FROM performance_schema.threads WHERE history = 'YES')";
        let mut rows: Vec<Row> = self.query(sandbox, &select("current", of_app)).await?;
        rows.extend(self.query(sandbox, &select("history_long", "")).await?);
        let overflowed = format!(
            "SELECT COUNT(*) >= {HISTORY_SIZE} AND MIN(timer_end) > {start} \
             FROM performance_schema.events_statements_history_long"
        );
        let is_complete = self.query::<bool>(sandbox, &overflowed).await? == [false];
        rows.sort_by_key(|row| row.9);
        let by_event: IndexMap<_, _> = rows.into_iter().map(|row| ((row.0, row.1), row)).collect();
        Ok(Period { end, statements: by_event.into_values().filter_map(statement).collect(), is_complete })
    }
}

fn statement(
    (thread, _, kind, text, digest, picoseconds, has_ended, code, message, _): Row,
) -> Option<(u64, String, Statement)> {
    let error = code.map(|code| StatementError { code, message: message.unwrap_or_default(), detail: None });
    // The other commands of the protocol, such as a ping or the preparing of a statement, run nothing.
    let is_command =
        kind.starts_with("statement/com/") && !kind.ends_with("/Execute") && !kind.ends_with("/Query");
    let text = text.filter(|_| !is_command || error.is_some())?;
    let sql = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let statement = Statement {
        params: Vec::new(),
        times: 1,
        duration_ms: (has_ended && error.is_none()).then(|| picoseconds as f64 / PICOSECONDS_PER_MS),
        running: !has_ended,
        counted: !UNCOUNTED.is_match(&text),
        connection: None,
        error,
        sql,
    };
    Some((thread, digest.unwrap_or_else(|| sandtest_resource::blank_numbers(&text)), statement))
}

impl Period {
    fn queries(&self) -> Result<u64, Uncounted> {
        if !self.is_complete {
            return Err(Uncounted(format!("MySQL remembers only its last {HISTORY_SIZE} statements")));
        }
        Ok(self.statements.iter().filter(|(.., statement)| statement.counted).count() as u64)
    }

    fn fold(self) -> Vec<Statement> {
        let mut folded = IndexMap::<_, Statement>::new();
        for (_, shape, statement) in self.statements {
            let key = (shape, statement.error.as_ref().map(|error| error.code.clone()), statement.running);
            let first = folded.entry(key).or_insert_with(|| Statement {
                times: 0,
                duration_ms: None,
                ..statement.clone()
            });
            first.times += 1;
            if let Some(ms) = statement.duration_ms {
                first.duration_ms = Some(((first.duration_ms.unwrap_or(0.0) + ms) * 1e3).round() / 1e3);
            }
        }
        folded.into_values().collect()
    }
}

#[async_trait]
impl SqlTracer for History {
    async fn mark(&self, sandbox: &Sandbox) -> Option<Mark> {
        self.now(sandbox)
            .await
            .inspect_err(|error| tracing::debug!(%error, "MySQL gave no mark"))
            .ok()
            .map(Mark::at)
    }

    async fn tally(&self, sandbox: &Sandbox) -> Result<Tally, Uncounted> {
        let (mut counted, uncounted) =
            (self.counted.lock().await, |error: sandtest_server::Error| Uncounted(error.to_string()));
        let Some((tally, until)) = &mut *counted else {
            *counted = Some((Tally::default(), self.now(sandbox).await.map_err(uncounted)?));
            return Ok(Tally::default());
        };
        let period = self.since(sandbox, *until).await.map_err(uncounted)?;
        match period.queries() {
            Ok(queries) => tally.queries += queries,
            Err(why) => tally.note_gap(why),
        }
        *until = period.end;
        Ok(tally.clone())
    }

    async fn trace(&self, sandbox: &Sandbox, start: &Mark) -> Trace {
        let mut trace = Trace { is_sql: true, ..Trace::default() };
        match self.since(sandbox, start.position).await {
            Ok(period) => {
                match period.queries() {
                    Ok(queries) => trace.queries = Some(queries),
                    Err(why) => trace.notes.push(format!("statements are missing: {why}")),
                }
                if start.by_connection {
                    trace.interleave(
                        period.statements.into_iter().map(|(thread, _, statement)| (thread, statement)),
                    );
                } else {
                    trace.set_statements(period.fold());
                }
            }
            Err(error) => trace.notes.push(format!("statements are not traced: {error}")),
        }
        trace
    }

    async fn disconnect(&self) {
        *self.counted.lock().await = None;
        if let Some(connection) = self.connection.lock().await.take() {
            connection.disconnect().await.log_ignored();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transaction_control_and_settings_are_no_queries_even_behind_a_comment() {
        for text in
            ["SET NAMES utf8", "/* a */ begin", "/*!40101 SET x = 1 */", "-- a\n# b\nSTART TRANSACTION"]
        {
            assert!(UNCOUNTED.is_match(text), "{text}");
        }
        for text in [
            "select 1",
            "/* set */ update t set a = 1",
            "/* a */ select 1 /* b */ set",
            "(select 1)",
            "settle()",
        ] {
            assert!(!UNCOUNTED.is_match(text), "{text}");
        }
    }
}
