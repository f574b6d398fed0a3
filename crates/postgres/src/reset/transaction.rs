//! Running sandtest's transactions alongside the app's.

use std::time::{Duration, Instant, SystemTime};

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::ResetError;

/// How long the app may keep a transaction open or a table locked, before a full restore ends that.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Runs `work` in a transaction, again and again while the app holds a lock that it needs.
///
/// We give up on a lock long before Postgres looks for deadlocks, so the app is never the victim.
pub(crate) async fn transaction<T, F>(client: &Client, work: impl Fn() -> F) -> Result<T, ResetError>
where
    F: Future<Output = Result<T, ResetError>>,
{
    let started = Instant::now();
    loop {
        // Requests go out in the order of their first poll, so this saves a round trip.
        let begin = client.batch_execute("BEGIN; SET LOCAL lock_timeout = '50ms'");
        let (begun, result) = tokio::join!(biased; begin, work());
        begun?;
        client.batch_execute(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        if !matches!(&result, Err(ResetError::Database(error)) if is_contention(error)) {
            return result;
        }
        if started.elapsed() > MAX_WAIT {
            let blocker = open_transactions(client, None).await?.into_iter().next();
            return Err(stuck(&blocker.map_or("unknown".into(), |(_, query)| query)));
        }
    }
}

/// Whether another try may get the lock that this one did not.
fn is_contention(error: &tokio_postgres::Error) -> bool {
    [Some(&SqlState::LOCK_NOT_AVAILABLE), Some(&SqlState::T_R_DEADLOCK_DETECTED)].contains(&error.code())
}

/// Waits for the transactions that are open now. No lock would reveal one that has yet to write.
pub(super) async fn await_open_transactions(client: &Client) -> Result<(), ResetError> {
    let started = Instant::now();
    let mut open = open_transactions(client, None).await?;
    while let (Some((_, query)), Some((latest, _))) = (open.first(), open.last()) {
        if started.elapsed() > MAX_WAIT {
            return Err(stuck(query));
        }
        // Postgres has no way to wait for the end of another transaction.
        tokio::time::sleep(started.elapsed() / 8).await;
        open = open_transactions(client, Some(*latest)).await?;
    }
    Ok(())
}

/// The start time and last query of each open transaction, oldest first.
async fn open_transactions(
    client: &Client,
    begun_by: Option<SystemTime>,
) -> Result<Vec<(SystemTime, String)>, ResetError> {
    let mut open = Vec::new();
    for row in client.query_typed(include_str!("sql/activity.sql"), &[(&begun_by, Type::TIMESTAMPTZ)]).await?
    {
        if let Some(database) = row.try_get::<_, Option<&str>>(2)? {
            return Err(ResetError::Unsafe(format!(
                "a client is connected to another database, `{database}`"
            )));
        }
        open.push((row.try_get(0)?, row.try_get(1)?));
    }
    Ok(open)
}

fn stuck(query: &str) -> ResetError {
    let query: String = query.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(200).collect();
    ResetError::Unsafe(format!("a transaction was still open after {MAX_WAIT:?} (its last query: {query})"))
}
