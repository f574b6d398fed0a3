//! The queries that a tool sends for one file.

use std::ops::Range;
use std::slice;

use super::Tool;
use crate::Error;
use crate::migrations::Script;

#[derive(Debug)]
pub(crate) struct Plan {
    pub tool: Tool,
    /// Whether the file is the first on its connection.
    pub connects: bool,
    pub requests: Vec<Request>,
}

/// One exchange with the server.
#[derive(Debug)]
pub(crate) enum Request {
    /// A simple query. The server runs several statements in one as a transaction.
    Query(Sql),
    /// Prepared statements with one Sync. They commit together, but are no transaction block.
    Pipeline(Vec<Sql>),
    /// A `COPY … FROM STDIN`, and where its rows are in the file.
    Copy { statement: Sql, rows: Range<usize> },
    /// The tool's driver fails here unless the transaction status is this one: `true` for an open transaction.
    ExpectTransaction(bool),
}

#[derive(Debug)]
pub(crate) enum Sql {
    /// A part of the file's text.
    File(Range<usize>),
    /// A statement of the tool's own, such as `BEGIN`.
    Own(&'static str),
    /// A statement with which the tool keeps its ledger.
    Ledger(String),
}

impl Plan {
    pub fn skip_ledger(&mut self) {
        let is_kept = |sql: &Sql| !matches!(sql, Sql::Ledger(_));
        self.requests.retain_mut(|request| {
            if let Request::Pipeline(all) = request {
                all.retain(is_kept);
            }
            request.sql().iter().all(is_kept)
        });
    }
}

impl Request {
    pub(super) fn file(range: Range<usize>) -> Self {
        Self::Query(Sql::File(range))
    }

    pub(super) fn own(sql: &'static str) -> Self {
        Self::Query(Sql::Own(sql))
    }

    pub(super) fn ledger(sql: impl Into<String>) -> Self {
        Self::Query(Sql::Ledger(sql.into()))
    }

    pub fn sql(&self) -> &[Sql] {
        match self {
            Self::Query(sql) | Self::Copy { statement: sql, .. } => slice::from_ref(sql),
            Self::Pipeline(all) => all,
            Self::ExpectTransaction(_) => &[],
        }
    }

    /// The parts of the file that it sends as SQL.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.sql().iter().filter_map(|sql| match sql {
            Sql::File(range) => Some(range.clone()),
            Sql::Own(_) | Sql::Ledger(_) => None,
        })
    }
}

impl Sql {
    pub fn text<'a>(&'a self, file: &'a str) -> &'a str {
        match self {
            Self::File(range) => &file[range.clone()],
            Self::Own(sql) => sql,
            Self::Ledger(sql) => sql,
        }
    }
}

/// Puts `BEGIN` and `COMMIT` around the requests if `wanted`.
pub(super) fn in_transaction(wanted: bool, mut requests: Vec<Request>) -> Vec<Request> {
    if wanted {
        requests.insert(0, Request::own("BEGIN"));
        requests.push(Request::own("COMMIT"));
    }
    requests
}

/// Makes the scripts share a new connection, on which `preparation` comes first.
pub(super) fn on_one_connection(
    scripts: impl IntoIterator<Item = Result<Script, Error>>,
    preparation: impl IntoIterator<Item = Request>,
) -> Result<Vec<Script>, Error> {
    let mut scripts = scripts.into_iter().collect::<Result<Vec<_>, _>>()?;
    if let Some(Script { plan: Some(plan), .. }) = scripts.first_mut() {
        plan.connects = true;
        plan.requests.splice(..0, preparation);
    }
    Ok(scripts)
}
