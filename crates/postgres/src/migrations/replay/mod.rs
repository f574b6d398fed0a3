//! Sends a file to the server as its tool would, and finds the line of an error.

mod connection;

use std::ops::Range;

pub(crate) use self::connection::Connection;
use self::connection::{Failure, ServerError};
use super::Script;
use super::tool::{Plan, Request, Sql};
use crate::error::within;
use crate::psql::{ErrorReport, FILE_DEADLINE};
use crate::{Definition, Error, sql};

const LEDGER_HELP: &str = "the tool's own ledger table cannot be written: a file must leave that table, the role \
                           and search_path as it found them";
const NO_ROWS_HELP: &str =
    "only psql sends the rows of a COPY: write them as INSERTs, or move them to the seed";

pub(crate) async fn apply(
    definition: &Definition,
    connection: &mut Connection,
    script: &Script,
    plan: &Plan,
) -> Result<(), Error> {
    let replay = Replay { definition, script, plan };
    let all = async {
        for request in &plan.requests {
            replay.send(connection, request).await?;
        }
        Ok(())
    };
    within(FILE_DEADLINE.as_secs(), &format!("applying {}", definition.project.show(&script.path)), all)
        .await?
}

struct Replay<'a> {
    definition: &'a Definition,
    script: &'a Script,
    plan: &'a Plan,
}

impl Replay<'_> {
    async fn send(&self, connection: &mut Connection, request: &Request) -> Result<(), Error> {
        let text = &self.script.text;
        let outcome = match request {
            Request::Query(sql) => connection.query(sql.text(text), None).await,
            Request::Copy { statement, rows } => {
                connection.query(statement.text(text), Some(&text[rows.clone()])).await
            }
            Request::Pipeline(all) => {
                connection.pipeline(&Vec::from_iter(all.iter().map(|sql| sql.text(text)))).await
            }
            Request::ExpectTransaction(expected) if connection.in_transaction == *expected => Ok(()),
            Request::ExpectTransaction(expected) => return Err(self.unexpected_status(*expected)),
        };
        match outcome {
            Ok(()) => Ok(()),
            Err(Failure::Io(error)) => Err(Error::Program {
                what: format!("Postgres ended the connection in {}: {error}", self.file()),
                output: Vec::new(),
            }),
            Err(Failure::WantsRows { completed }) => {
                let message = "COPY FROM STDIN gets no rows".into();
                let server_error = ServerError { completed, message, ..ServerError::default() };
                Err(self.explain(request, &server_error))
            }
            Err(Failure::Refused(server_error)) => Err(self.explain(request, &server_error)),
        }
    }

    fn explain(&self, request: &Request, server_error: &ServerError) -> Error {
        let (sql, completed) = match request {
            Request::Pipeline(all) => (all.get(server_error.completed), 0),
            _ => (request.sql().first(), server_error.completed),
        };
        let report = ErrorReport {
            place: None,
            sqlstate: (!server_error.sqlstate.is_empty()).then_some(&server_error.sqlstate),
            message: &server_error.message,
            fields: &server_error.details,
        };
        let (line, wants_rows) = match sql {
            Some(Sql::File(range)) => self.locate(range.clone(), completed, server_error.position),
            _ => (None, false),
        };
        let help = match sql {
            Some(Sql::Ledger(_)) => LEDGER_HELP,
            _ if wants_rows && matches!(request, Request::Query(_) | Request::Pipeline(_)) => NO_ROWS_HELP,
            _ => report.remedy(self.definition.config.preset, Some(self.plan.tool)),
        };
        self.error(&report, line, help)
    }

    /// Finds the line at fault in a query, and whether the query has reached a `COPY` that wants rows by then.
    fn locate(
        &self,
        query: Range<usize>,
        completed: usize,
        position: Option<usize>,
    ) -> (Option<usize>, bool) {
        let (before, query) = (&self.script.text[..query.start], &self.script.text[query]);
        let line = match position {
            Some(position) => {
                let upto = query.trim_end().chars().take(position.saturating_sub(1));
                Some(1 + upto.filter(|character| *character == '\n').count())
            }
            None => sql::statements(query).nth(completed).map(|statement| *statement.lines.start()),
        };
        let wants_rows = sql::statements(query)
            .take_while(|statement| Some(*statement.lines.start()) <= line)
            .any(|statement| statement.starts_with("copy") && statement.contains("from stdin"));
        (line.map(|line| before.matches('\n').count() + line), wants_rows)
    }

    /// The error for a wrong transaction status, worded as in lib/pq, the driver of the tools that check it.
    fn unexpected_status(&self, expected_transaction: bool) -> Error {
        let (message, help, culprits): (_, _, &[&str]) = if expected_transaction {
            let help = "the tool wraps the file in a transaction: remove the file's own BEGIN and COMMIT";
            ("unexpected transaction status idle", help, &["commit", "end", "rollback", "abort"])
        } else {
            let help = "a transaction of this file or the one before is still open: end it with COMMIT";
            ("unexpected transaction status idle in transaction", help, &["begin", "start transaction"])
        };
        let culprit =
            sql::statements(&self.script.text).find(|statement| statement.starts_with_any(culprits));
        let report = ErrorReport { place: None, sqlstate: None, message, fields: &[] };
        self.error(&report, culprit.map(|statement| *statement.lines.start()), help)
    }

    fn error(&self, report: &ErrorReport, line: Option<usize>, help: &'static str) -> Error {
        let mut failure = report.failure(self.file(), &self.script.text, line, help);
        failure.details.push(format!("note: {} fails here too", self.plan.tool));
        Box::new(failure).into()
    }

    fn file(&self) -> String {
        self.definition.project.show(&self.script.path)
    }
}
