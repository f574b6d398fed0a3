//! Proof that nothing has changed, which needs no trigger and no copy.

use tokio_postgres::{Client, Error};

use super::catalog::{Sequence, positions_query};

/// The state of the whole server at one moment.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fingerprint {
    server: String,
    sequences: Vec<i64>,
}

impl Fingerprint {
    /// `None` if a change could go unnoticed.
    pub async fn read(client: &Client) -> Result<Option<Self>, Error> {
        let sequences = Sequence::read_all(client).await?;
        // A connection can use its cached numbers without changing the sequence.
        if sequences.iter().any(|sequence| sequence.cached) {
            return Ok(None);
        }
        let positions = positions_query(&sequences);
        let (sequences, server) = tokio::try_join!(
            biased;
            client.query_typed_one(&positions, &[]),
            client.query_typed(include_str!("sql/unchanged.sql"), &[]),
        )?;
        let Some(server) = server.first() else { return Ok(None) };
        Ok(Some(Self { server: server.try_get(0)?, sequences: sequences.try_get(0)? }))
    }
}
