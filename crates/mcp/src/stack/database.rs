//! The stack's database: SQL, resets and snapshots.

use sandtest_runner::sql::{self, Query, Rows};
use sandtest_stack::{Code, Reset};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Target;
use crate::call::Call;
use crate::connections::Connected;
use crate::failure::{Failure, Result, advice};

const ROWS_BYTES: usize = 32 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SqlArgs {
    sql: String,
    /// Values for $1, $2 and so on, or ?
    #[serde(default)]
    params: Vec<Value>,
    /// Run as this role, to try row-level security
    role: Option<String>,
    /// The value of request.jwt.claims
    claims: Option<serde_json::Map<String, Value>>,
    /// Default 50
    #[schemars(range(max = 10_000))]
    max_rows: Option<usize>,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn sql(call: Call, args: SqlArgs) -> Result<Value> {
    let Connected { stack, record, .. } = args.target.connect(&call).await?;
    // With no database at all, Postgres gives the error that says how to get one.
    let database = sql::Target::of(&record.plan.config, None).unwrap_or(sql::Target::Postgres);
    let claims = args.claims.map(Value::Object);
    let query = Query {
        text: &args.sql,
        params: &args.params,
        role: args.role.as_deref(),
        claims: claims.as_ref(),
        max_rows: args.max_rows.unwrap_or(50),
        timeout: call.settings.default_timeout,
    };
    let Rows { mut rows, count, truncated } =
        sql::execute(&stack, &database, query).await.map_err(explain)?;
    if let Some(rows) = &mut rows {
        let mut bytes = 0;
        let is_over = |row: &Value| {
            bytes += row.to_string().len();
            bytes > ROWS_BYTES
        };
        if let Some(fitting) = rows.iter().position(is_over) {
            rows.truncate(fitting);
            call.warn(format!(
                "only {fitting} of {count} rows fit in {ROWS_BYTES} bytes; select less, or use OFFSET"
            ));
        } else if truncated {
            call.warn(format!(
                "these are the first {} of {count} rows; raise `maxRows` for more",
                rows.len()
            ));
        }
    }
    Ok(json!({ "rows": rows, "count": count }))
}

fn explain(error: sql::Error) -> Failure {
    let failure = Failure::new(&error);
    match error {
        sql::Error::Stack(error) => error.into(),
        sql::Error::Refused(why) => {
            failure.details(json!({ "sqlstate": why.code, "detail": why.detail, "hint": why.hint }))
        }
        _ => failure,
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ResetArgs {
    /// From stack_snapshot
    snapshot: Option<String>,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn reset(call: Call, ResetArgs { snapshot, target }: ResetArgs) -> Result<Value> {
    let stack = target.connect(&call).await?.stack;
    if let Some(change) = stack.outdated().await? {
        call.warn(Code::Outdated(change.clone()).explain(change, advice));
    }
    let outcome = stack.reset(Reset { snapshot, ..Reset::default() }).await?;
    if stack.info().resources.is_empty() {
        call.warn("this stack has no database to reset");
    }
    if let Some(why) = outcome.full_restore {
        call.warn(format!("the database had to be restored in full: {why}"));
    }
    Ok(json!({ "reset": true, "restarted": outcome.restarted }))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct SnapshotArgs {
    snapshot: String,
    #[serde(flatten)]
    target: Target,
}

pub(super) async fn snapshot(call: Call, SnapshotArgs { snapshot, target }: SnapshotArgs) -> Result<Value> {
    target.connect(&call).await?.stack.snapshot(&snapshot).await?;
    Ok(json!({ "snapshot": snapshot, "saved": true }))
}
