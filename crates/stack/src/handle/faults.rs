//! The handle's methods for the clock and for faults. A [reset](Stack::reset) undoes them.

use std::sync::atomic::Ordering;

use jiff::SignedDuration;

use super::Stack;
use crate::{Fault, Result};

impl Stack {
    /// How far the stack's wall clock is ahead of the real one.
    pub async fn clock_offset(&self) -> Result<SignedDuration> {
        self.0.link.clock_offset().await
    }

    /// Moves the wall clock of every process and stub. The error is one of usage if a process cannot follow.
    pub async fn set_clock_offset(&self, offset: SignedDuration) -> Result<()> {
        // The next trace needs a mark with the new time.
        self.0.empty_catch_ups.store(0, Ordering::Relaxed);
        self.0.link.set_clock_offset(offset).await
    }

    /// Applies `fault` to a service or a resource, in place of any that it has.
    pub async fn apply_fault(&self, target: &str, fault: Fault) -> Result<()> {
        self.0.link.apply_fault(target.to_owned(), fault).await
    }

    /// Ends the fault of a service or a resource, if it has one.
    pub async fn heal(&self, target: &str) -> Result<()> {
        self.0.link.heal(target.to_owned()).await
    }
}
