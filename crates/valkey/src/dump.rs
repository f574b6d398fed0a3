//! A copy of all of a server's data.

use std::collections::BTreeSet;

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, InfoDict, cmd, pipe};

use crate::error::{Error, Result};

/// A dump is held in memory, so a server that uses more than this is not copied.
pub(crate) const MAX_GIB: u64 = 1;

/// A key's database, its name, its milliseconds to live or 0, and its value in the form of `DUMP`.
type Entry = (u8, Vec<u8>, u64, Vec<u8>);

/// The default has no keys and no functions.
#[derive(Clone, Default)]
pub(crate) struct Dump {
    /// In the form of `FUNCTION DUMP`.
    functions: Vec<u8>,
    entries: Vec<Entry>,
}

impl Dump {
    /// The time to live of the key that expires first.
    pub fn first_expiry(&self) -> Option<Duration> {
        self.entries.iter().map(|&(_, _, ttl, _)| ttl).filter(|&ttl| ttl > 0).min().map(Duration::from_millis)
    }

    /// Copies the data as it is at one moment.
    pub async fn take(connection: &mut MultiplexedConnection) -> Result<Self> {
        let memory: InfoDict = cmd("INFO").arg("memory").query_async(connection).await?;
        if memory.get::<u64>("used_memory").is_some_and(|bytes| bytes > MAX_GIB << 30) {
            return Err(Error::TooLarge);
        }
        let mut transaction = pipe();
        transaction.atomic().cmd("FUNCTION").arg("DUMP").cmd("EVAL").arg(include_str!("dump.lua")).arg(0);
        let (functions, entries) = transaction.query_async(connection).await?;
        Ok(Self { functions, entries })
    }

    /// Replaces the server's data in one transaction, so that the app never sees a part of it.
    pub async fn load(&self, connection: &mut MultiplexedConnection) -> Result<()> {
        let mut transaction = pipe();
        transaction.atomic().cmd("FLUSHALL").cmd("FUNCTION").arg("FLUSH");
        if !self.functions.is_empty() {
            transaction.cmd("FUNCTION").arg("RESTORE").arg(&self.functions);
        }
        for (database, key, ttl, value) in &self.entries {
            transaction.cmd("SELECT").arg(database).cmd("RESTORE").arg(key).arg(ttl).arg(value);
        }
        Ok(transaction.exec_async(connection).await?)
    }

    /// Whether both have the same keys, apart from those that expire.
    ///
    /// Values are not compared, because the members of a set or a hash may be dumped in any order.
    pub fn has_same_keys(&self, other: &Self) -> bool {
        fn lasting(dump: &Dump) -> BTreeSet<(u8, &[u8])> {
            let entries = dump.entries.iter().filter(|(_, _, ttl, _)| *ttl == 0);
            entries.map(|(database, key, ..)| (*database, key.as_slice())).collect()
        }
        lasting(self) == lasting(other)
    }

    /// The stored form: one array in Valkey's own protocol, with the functions and then four items for each key.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut array = redis::Cmd::new();
        array.arg(&self.functions);
        for (database, key, ttl, value) in &self.entries {
            array.arg(database).arg(key).arg(ttl).arg(value);
        }
        array.get_packed_command()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let items = Vec::<Vec<u8>>::from_redis_value(redis::parse_redis_value(bytes).ok()?).ok()?;
        let (functions, rest) = items.split_first()?;
        let (entries, []) = rest.as_chunks() else { return None };
        let entry = |[database, key, ttl, value]: &[Vec<u8>; 4]| {
            let [database, ttl] = [database, ttl].map(|digits| String::from_utf8_lossy(digits));
            Some((database.parse().ok()?, key.clone(), ttl.parse().ok()?, value.clone()))
        };
        Some(Self {
            functions: functions.clone(),
            entries: entries.iter().map(entry).collect::<Option<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_the_same_and_a_part_of_it_is_refused() {
        let stored = b"*5\r\n$1\r\nf\r\n$1\r\n3\r\n$2\r\n\xff\n\r\n$3\r\n500\r\n$1\r\nv\r\n";
        let dump = Dump::from_bytes(stored).unwrap();
        assert_eq!(dump.entries, [(3, b"\xff\n".to_vec(), 500, b"v".to_vec())]);
        assert_eq!(dump.to_bytes(), stored);
        assert!((0..stored.len()).all(|end| Dump::from_bytes(&stored[..end]).is_none()));
    }
}
