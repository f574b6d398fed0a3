//! The tables of a stack's SQL databases.

use std::time::Duration;

use sandtest_spec::Config;
use sandtest_stack::Stack;
use serde::{Deserialize, Serialize};

use crate::sql::{self, Query, Target};

const MAX_TABLES: usize = 10_000;
const TIMEOUT: Duration = Duration::from_secs(30);

/// A table or a view.
#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    /// With its schema, unless that is the default one.
    pub name: String,
    /// Such as `id bigint pk, user_id bigint → users on delete cascade, summary text?`, where `?` allows null.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub columns: String,
    /// Such as `audit: AFTER INSERT log_note()`, separated by `; `.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub triggers: String,
}

impl Table {
    pub(super) fn lines(&self) -> Vec<String> {
        let first = if self.columns.is_empty() {
            self.name.clone()
        } else {
            format!("{}: {}", self.name, self.columns)
        };
        let triggers =
            self.triggers.split("; ").filter(|it| !it.is_empty()).map(|it| format!("  trigger {it}"));
        [first].into_iter().chain(triggers).collect()
    }
}

pub(super) async fn read(stack: &Stack, config: &Config) -> Result<Vec<Table>, sql::Error> {
    let postgres = config.postgres.as_ref().map(|_| (Target::Postgres, include_str!("postgres.sql")));
    let mysql =
        config.mysql.as_ref().map(|it| (Target::Mysql(it.database.clone()), include_str!("mysql.sql")));
    let mut tables = Vec::new();
    for (target, text) in [postgres, mysql].into_iter().flatten() {
        let query =
            Query { text, params: &[], role: None, claims: None, max_rows: MAX_TABLES, timeout: TIMEOUT };
        for row in sql::execute(stack, &target, query).await?.rows.into_iter().flatten() {
            tables.push(
                serde_json::from_value(row).map_err(|error| sql::Error::Conversion(error.to_string()))?,
            );
        }
    }
    Ok(tables)
}
