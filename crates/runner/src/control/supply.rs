//! Gives a session a stack on which no case has run, and keeps what its shared set-up has written.
//!
//! A session with no such data gets fresh stacks, exactly as other tests do. A fresh stack cannot have the data,
//! so a session that has some takes a snapshot, and from then on resets one stack in place: the data goes
//! back to the snapshot, and the services start again on new files.

use std::sync::Arc;

use sandtest_gateway::Gateway;
use sandtest_spec::config::Reset as ResetMode;
use sandtest_stack::{Cursors, Reset, ServiceExit, Stack};

use super::{Report, Server};
use crate::stacks::failed_calls;
use crate::{Result, Stacks};

const SNAPSHOT: &str = "shared-setup";

pub(super) struct Supply {
    server: Arc<Server>,
    gateway: Gateway,
    /// The session's number as a worker of the server's stacks.
    number: usize,
    /// `None` before the first start, and after one that failed.
    current: Option<Current>,
    has_snapshot: bool,
    /// The services that ended after their case had been checked.
    pub late_exits: Vec<ServiceExit>,
}

struct Current {
    stack: Stack,
    origin: Origin,
    /// Where the stack's records stood when it was last as a case should find it.
    clean: Cursors,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The runner is in its sandbox, and reaches it without the gateway.
    Sandbox,
    Plain,
    Resettable,
}

impl Supply {
    pub fn new(server: &Arc<Server>, gateway: &Gateway, number: usize) -> Self {
        let (server, gateway) = (server.clone(), gateway.clone());
        Self { server, gateway, number, current: None, has_snapshot: false, late_exits: Vec::new() }
    }

    /// Starts out on the stack in whose sandbox the runner is.
    pub fn adopt(&mut self, stack: &Stack, clean: Cursors) {
        self.current = Some(Current { stack: stack.clone(), origin: Origin::Sandbox, clean });
    }

    /// The session's stack, which is started if there is none.
    pub async fn stack(&mut self) -> Result<Stack> {
        match &self.current {
            Some(Current { stack, .. }) if !stack.is_vacated() => Ok(stack.clone()),
            _ => self.replace(Origin::Resettable).await,
        }
    }

    /// Undoes what has been done since the shared set-up. If a fresh stack is needed, it is of the `wanted` kind.
    /// Returns `false` if that has to wait.
    pub async fn undo(&mut self, mode: ResetMode, wanted: Origin) -> Result<bool> {
        let Some(Current { stack, origin, clean }) = &self.current else {
            return self.stack().await.map(|_| true);
        };
        let (stack, origin) = (stack.clone(), *origin);
        let is_suitable = origin == Origin::Resettable || origin == wanted;
        if is_suitable && !self.gateway.is_used() {
            let (has_exits, now) = (!stack.exits().await?.is_empty(), stack.cursors().await?);
            if !has_exits && (now.calls, now.mail) == (clean.calls, clean.mail) {
                return Ok(true);
            }
        }
        if self.gateway.has_setup_transaction() {
            self.server.report(Report::Warning(
                "shared set-up keeps its rows in an open transaction, so the stack is not reset until that ends".into(),
            ));
            return Ok(false);
        }
        if origin == Origin::Resettable && (self.has_snapshot || mode != ResetMode::Restart) {
            self.reset_in_place(&stack, mode).await?;
        } else {
            self.replace(if mode == ResetMode::Restart { wanted } else { Origin::Resettable }).await?;
        }
        Ok(true)
    }

    /// Makes the stack's data as it is now that which later cases start with.
    pub async fn keep_setup(&mut self, mode: ResetMode) -> Result<()> {
        let stack = self.stack().await?;
        let may_have_data = self.gateway.is_used()
            && mode != ResetMode::None
            && !stack.info().resources.is_empty()
            && self.current.as_ref().is_some_and(|current| current.origin == Origin::Resettable);
        if may_have_data && (self.has_snapshot || !stack.resources_are_unchanged().await?) {
            stack.snapshot(SNAPSHOT).await?;
            self.has_snapshot = true;
            self.server.plain.retire(self.number).await?;
        }
        self.mark_clean().await
    }

    /// Whether the stack is the one in whose sandbox the runner is.
    pub fn is_in_sandbox(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.origin == Origin::Sandbox)
    }

    pub fn record_failure(&self) {
        if let Some(Current { stack, .. }) = &self.current {
            self.server.plain.record_failure(stack);
        }
    }

    pub async fn close(&mut self) -> Result<()> {
        let ended = self.end_current().await;
        let (plain, resettable) =
            (self.server.plain.retire(self.number), self.server.resettable.retire(self.number));
        let (plain, resettable) = tokio::join!(plain, resettable);
        ended.and(plain).and(resettable)
    }

    async fn reset_in_place(&mut self, stack: &Stack, mode: ResetMode) -> Result<()> {
        let keep_data = mode == ResetMode::None;
        if !keep_data {
            self.gateway.detach().await;
        }
        if mode == ResetMode::Restart {
            stack.discard_files().await?;
        }
        let snapshot = (self.has_snapshot && !keep_data).then(|| SNAPSHOT.to_owned());
        let outcome =
            stack.reset(Reset { keep_data, snapshot, verify: self.server.settings.options.verify_reset });
        let outcome = outcome.await;
        if !keep_data {
            self.gateway.attach(stack.sandbox()).await;
        }
        self.late_exits.extend(outcome?.exits);
        self.mark_clean().await
    }

    async fn replace(&mut self, origin: Origin) -> Result<Stack> {
        let (server, is_first) = (self.server.clone(), self.current.is_none() || self.is_in_sandbox());
        if let Some(inside) = &server.inside {
            inside.take_over(&server).await?;
        }
        self.end_current().await?;
        let (stacks, settings) = (self.stacks(origin), &server.settings);
        let ready = if is_first {
            stacks.supply(self.number, || ()).await?
        } else {
            let has_spare =
                stacks.may_overlap() && stacks.plan.capabilities().is_local && !settings.options.record;
            stacks.replace(self.number, settings.round.max(1), has_spare).await?
        };
        let stack = ready.stack;
        self.gateway.attach(stack.sandbox()).await;
        self.current =
            Some(Current { stack: stack.clone(), origin, clean: ready.initial_cursors.unwrap_or_default() });
        self.has_snapshot = false;
        self.gateway.set_used(false);
        Ok(stack)
    }

    async fn end_current(&mut self) -> Result<()> {
        self.gateway.detach().await;
        let Some(Current { stack, origin, .. }) = self.current.take() else { return Ok(()) };
        if origin == Origin::Sandbox {
            return Ok(());
        }
        self.server.report(Report::FailedCalls(failed_calls(&stack, Default::default()).await?));
        if self.server.plain.plan.options.artifacts.is_some() {
            stack.stop_services().await?;
        }
        self.stacks(origin).end_active(self.number).await
    }

    async fn mark_clean(&mut self) -> Result<()> {
        if let Some(current) = &mut self.current {
            current.clean = current.stack.cursors().await?;
        }
        self.gateway.set_used(false);
        Ok(())
    }

    fn stacks(&self, origin: Origin) -> &Stacks {
        if origin == Origin::Plain { &self.server.plain } else { &self.server.resettable }
    }
}
