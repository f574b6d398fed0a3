//! The wall clock of a sandbox's processes.

use std::time::SystemTime;

use sandtest_wire::agent::Request;

use crate::{Error, Sandbox};

impl Sandbox {
    /// Puts the wall clock of every process this many nanoseconds ahead of the real one.
    pub async fn set_clock_offset(&self, nanoseconds: i64) -> Result<(), Error> {
        self.call(&Request::SetClockOffset(nanoseconds)).await
    }

    /// What the wall clock shows to the processes.
    pub async fn now(&self) -> Result<SystemTime, Error> {
        self.call(&Request::Now).await
    }
}
