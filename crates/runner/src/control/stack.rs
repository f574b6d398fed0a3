//! Gives a session a stack on which no case has run, and keeps what its shared set-up has done.
//!
//! A session whose set-up has done nothing gets fresh stacks, exactly as other tests do. If set-up has written to
//! the resources, their data is saved, and one stack is reset to it in place. If set-up has called a service, that
//! may remember it, so the whole stack is saved with its processes, and each case gets a copy.

use std::sync::Arc;

use regex::{Regex, regex};
use sandtest_egress::Cursor;
use sandtest_gateway::Gateway;
use sandtest_sandbox::snapshot;
use sandtest_spec::config::{Mysql, Postgres, Reset as ResetMode};
use sandtest_stack::{Cursors, ProcessSnapshot, Reset, ServiceExit, Stack};

use super::{Report, Server};
use crate::stacks::{failed_calls, wait_until_idle};
use crate::{Error, Result, Stacks, Trace};

const SNAPSHOT: &str = "shared-setup";

pub(super) struct SessionStack {
    server: Arc<Server>,
    gateway: Gateway,
    /// The session's number as a worker of the server's stacks.
    number: usize,
    /// `None` before the first start, and after one that failed.
    current: Option<Current>,
    saved: Saved,
}

/// The result of [`SessionStack::undo`].
pub(super) struct Undone {
    /// It is `false` if a database was left alone, because set-up has rows in an open transaction there.
    pub is_complete: bool,
    /// The services that had exited before the stack was reset or replaced.
    pub exits: Vec<ServiceExit>,
}

struct Current {
    stack: Stack,
    origin: Origin,
    /// Where the stack's records stood when it was last as a case should find it.
    clean: Cursors,
    /// A restored stack also has the calls of the one that was saved.
    first_call: Cursor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// The runner is in its sandbox, and reaches it without the gateway.
    Sandbox,
    Fresh,
    Resettable,
    Restored,
}

/// What has been saved of shared set-up.
enum Saved {
    Nothing,
    Data,
    Processes(ProcessSnapshot),
}

impl SessionStack {
    pub fn new(server: &Arc<Server>, gateway: &Gateway, number: usize) -> Self {
        Self {
            server: server.clone(),
            gateway: gateway.clone(),
            number,
            current: None,
            saved: Saved::Nothing,
        }
    }

    /// Starts out on the stack in whose sandbox the runner is.
    pub fn adopt(&mut self, stack: &Stack, clean: Cursors) {
        let first_call = clean.calls;
        self.current = Some(Current { stack: stack.clone(), origin: Origin::Sandbox, clean, first_call });
    }

    /// The stack, which is started if there is none.
    pub async fn get(&mut self) -> Result<Stack> {
        match &self.current {
            Some(Current { stack, .. }) if !stack.has_stopped_servers() => Ok(stack.clone()),
            _ => self.replace(Origin::Resettable).await,
        }
    }

    /// Undoes what has been done since the shared set-up. If a new stack is needed, it is of the `wanted` kind.
    pub async fn undo(&mut self, mode: ResetMode, wanted: Origin) -> Result<Undone> {
        let mut undone = Undone { is_complete: true, exits: Vec::new() };
        let Some(Current { stack, origin, clean, .. }) = &self.current else {
            return self.get().await.map(|_| undone);
        };
        let (stack, origin, usage) = (stack.clone(), *origin, self.gateway.usage());
        let is_untouched = async || {
            let (has_exits, now) = (!stack.exits().await?.is_empty(), stack.cursors().await?);
            Ok::<_, Error>(!has_exits && (now.calls, now.mail) == (clean.calls, clean.mail))
        };
        let is_suitable = matches!(origin, Origin::Resettable | Origin::Restored) || origin == wanted;
        if is_suitable && !usage.any && is_untouched().await? {
            return Ok(undone);
        }
        if !self.gateway.setup_transactions().is_empty() {
            let is_used = usage.services || !usage.resources.is_empty() || !is_untouched().await?;
            if is_used && !matches!(self.saved, Saved::Processes(_)) {
                undone.exits = self.reset_in_place(&stack, mode).await?;
            }
            return Ok(Undone { is_complete: false, ..undone });
        }
        match (&self.saved, mode) {
            (Saved::Data, _) | (_, ResetMode::Database | ResetMode::None) if origin == Origin::Resettable => {
                undone.exits = self.reset_in_place(&stack, mode).await?;
            }
            _ => {
                if origin != Origin::Sandbox {
                    undone.exits = stack.exits().await?;
                }
                self.replace(if mode == ResetMode::Restart { wanted } else { Origin::Resettable }).await?;
            }
        }
        Ok(undone)
    }

    /// Whether [`Self::undo`] may have to leave something of the current case.
    pub fn may_not_undo(&self, mode: ResetMode) -> bool {
        let usage = self.gateway.usage();
        mode != ResetMode::None
            && !self.gateway.setup_transactions().is_empty()
            && (usage.services || !usage.resources.is_empty())
    }

    /// After [`Self::may_not_undo`], whether the case with this `trace` does leave something for later ones.
    pub fn cannot_undo(&self, trace: &Trace) -> bool {
        let (usage, held) = (self.gateway.usage(), self.gateway.setup_transactions());
        // A trace has no rows for MySQL or for `TRUNCATE`. Such a write counts unless only the open transaction can
        // have made it.
        let is_shared = |name| held.contains(&name) && (usage.services || usage.resources.contains(&name));
        let has_run = |pattern: &Regex| trace.sql.iter().any(|statement| pattern.is_match(&statement.sql));
        let has_truncated =
            (is_shared(Postgres::NAME) || is_shared(Mysql::NAME)) && has_run(regex!(r"(?i)^\W*truncate\b"));
        let has_written_to_mysql = is_shared(Mysql::NAME)
            && (trace.omitted_sql > 0 || has_run(regex!(r"(?i)^\W*(insert|update|delete|replace)\b")));
        matches!(self.saved, Saved::Processes(_))
            || !trace.rows.is_empty()
            || has_truncated
            || has_written_to_mysql
    }

    /// Makes the stack as it is now that which later cases start with. `has_problems` says whether set-up had any.
    pub async fn keep_setup(&mut self, mode: ResetMode, has_problems: bool) -> Result<()> {
        let (stack, usage) = (self.get().await?, self.gateway.usage());
        let origin = self.current.as_ref().map(|current| current.origin);
        // The crash has been reported, and must not fail the cases too.
        if has_problems && !stack.exits().await?.is_empty() {
            self.reset_in_place(&stack, ResetMode::None).await?;
        }
        if usage.any
            && mode != ResetMode::None
            && matches!(origin, Some(Origin::Resettable | Origin::Restored))
        {
            let has_processes = matches!(self.saved, Saved::Processes(_));
            if mode == ResetMode::Restart && (usage.services || has_processes) {
                self.saved =
                    Saved::Processes(self.save_processes(&stack).await?.map_err(Error::SharedSetup)?);
            } else {
                self.save_data(&stack).await?;
            }
        }
        if !matches!(self.saved, Saved::Nothing) {
            self.server.fresh.retire(self.number).await?;
        }
        self.gateway.clear_usage();
        Ok(())
    }

    /// Notes where the stack's records stand as a case or shared set-up begins.
    pub fn mark_clean(&mut self, cursors: &Cursors) {
        if let Some(current) = &mut self.current {
            current.clean = cursors.clone();
        }
    }

    /// Whether the stack is the one in whose sandbox the runner is.
    pub fn is_in_sandbox(&self) -> bool {
        self.current.as_ref().is_some_and(|current| current.origin == Origin::Sandbox)
    }

    pub fn record_failure(&self) {
        if let Some(Current { stack, .. }) = &self.current {
            self.server.fresh.record_failure(stack);
        }
    }

    pub async fn close(&mut self) -> Result<()> {
        let ended = self.end_current().await;
        self.saved = Saved::Nothing;
        let (fresh, resettable) =
            tokio::join!(self.server.fresh.retire(self.number), self.server.resettable.retire(self.number));
        ended.and(fresh).and(resettable)
    }

    async fn save_data(&mut self, stack: &Stack) -> Result<()> {
        let has_resources = !stack.info().resources.is_empty();
        if has_resources && (matches!(self.saved, Saved::Data) || !stack.resources_are_unchanged().await?) {
            stack.snapshot(SNAPSHOT).await?;
            self.saved = Saved::Data;
        }
        Ok(())
    }

    async fn save_processes(&self, stack: &Stack) -> Result<snapshot::Result<ProcessSnapshot>> {
        if !self.gateway.setup_transactions().is_empty() {
            return Ok(Err(snapshot::Error::Refused("set-up has rows in an open transaction".into())));
        }
        self.gateway.detach(&[]).await;
        wait_until_idle(stack).await?;
        let snapshot = stack.save_processes().await;
        self.gateway.attach(stack.sandbox()).await;
        Ok(snapshot)
    }

    /// Returns the exits of the services that it has started again.
    async fn reset_in_place(&self, stack: &Stack, mode: ResetMode) -> Result<Vec<ServiceExit>> {
        let (keep_data, held) = (mode == ResetMode::None, self.gateway.setup_transactions());
        if !keep_data {
            self.gateway.detach(&held).await;
        }
        if mode == ResetMode::Restart {
            stack.discard_files().await?;
        }
        let reset = Reset {
            keep_data,
            except: held.into_iter().map(str::to_owned).collect(),
            snapshot: (matches!(self.saved, Saved::Data) && !keep_data).then(|| SNAPSHOT.to_owned()),
            verify: self.server.settings.options.verify_reset,
        };
        let outcome = stack.reset(reset).await;
        self.gateway.attach(stack.sandbox()).await;
        let exits = outcome?.exits;
        self.gateway.clear_usage();
        Ok(exits)
    }

    /// Changes to a copy of the saved processes if there are any, and else to a new stack of the `wanted` kind.
    async fn replace(&mut self, wanted: Origin) -> Result<Stack> {
        let (server, is_first) = (self.server.clone(), self.current.is_none() || self.is_in_sandbox());
        if let Some(inside) = &server.inside {
            inside.take_over(&server).await?;
        }
        self.end_current().await?;
        let (stacks, settings) = (self.stacks(wanted), &server.settings);
        let current = if let Saved::Processes(snapshot) = &self.saved {
            let restoring = async { snapshot.restore(&stacks.store).await?.thaw().await };
            let stack = restoring.await.map_err(Error::SharedSetup)?;
            let clean = stack.cursors().await?;
            Current { stack, origin: Origin::Restored, first_call: clean.calls, clean }
        } else {
            let ready = if is_first {
                stacks.supply(self.number, || ()).await?
            } else {
                let has_spare =
                    stacks.may_overlap() && stacks.plan.capabilities().is_local && !settings.options.record;
                stacks.replace(self.number, settings.round.max(1), has_spare).await?
            };
            self.saved = Saved::Nothing;
            let clean = ready.initial_cursors.unwrap_or_default();
            Current { stack: ready.stack, origin: wanted, clean, first_call: Cursor::default() }
        };
        let stack = self.current.insert(current).stack.clone();
        self.gateway.attach(stack.sandbox()).await;
        self.gateway.clear_usage();
        Ok(stack)
    }

    async fn end_current(&mut self) -> Result<()> {
        self.gateway.detach(&[]).await;
        let Some(Current { stack, origin, first_call, .. }) = self.current.take() else { return Ok(()) };
        if origin == Origin::Sandbox {
            return Ok(());
        }
        self.server.report(Report::FailedCalls(failed_calls(&stack, first_call).await?));
        if self.server.fresh.plan.options.artifacts.is_some() {
            stack.stop_services().await?;
        }
        if origin == Origin::Restored {
            stack.close().await;
            return Ok(());
        }
        self.stacks(origin).end_active(self.number).await
    }

    fn stacks(&self, origin: Origin) -> &Stacks {
        if origin == Origin::Fresh { &self.server.fresh } else { &self.server.resettable }
    }
}
