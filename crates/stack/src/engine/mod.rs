//! The owner of a running stack. It lives in the process that started a throwaway stack, or in a keeper.

mod change;
mod commands;
mod origin;
mod restart;
mod scene;
mod start;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sandtest_postgres::Postgres;
use sandtest_sandbox::{Exit, Sandbox, View};
use sandtest_spec::Stub;
use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinSet;

use self::origin::Origin;
use self::scene::Scene;
pub(crate) use self::writes::Writes;
use crate::keeper::Home;
use crate::log::Log;
use crate::network::{self, Network};
use crate::protocol::{Placed, Request};
use crate::services::Services;
use crate::{Cursors, Error, Info, LogPage, LogQuery, POSTGRES, Plan, Result, ServiceExit, pod};

/// How often a wait for an exit asks about Postgres, which does not announce its own.
const POSTGRES_CHECK: Duration = Duration::from_millis(250);

pub(crate) struct Engine {
    pub info: Info,
    pub sandbox: Sandbox,
    pub network: Network,
    plan: Plan,
    home: Option<Home>,
    /// Only a long-lived stack has time to fall behind its files.
    origin: Option<Origin>,
    log: Log,
    services: Services,
    /// The stubs that a front end has added to those of the configuration.
    added_stubs: Mutex<Vec<Stub>>,
    /// Where new commands run: the base view, or after a restart one that is derived from it.
    view: Mutex<View>,
    state: tokio::sync::RwLock<State>,
    /// They serve outbound connections and published ports.
    tasks: Mutex<JoinSet<()>>,
}

/// What only one reset or restart at a time may change.
struct State {
    scene: Arc<Scene>,
    root: Writes,
    project: Writes,
    /// The base view, then those from restarts, in which a user's shell may still run. It is empty
    /// only after the base could not be built again.
    views: Vec<View>,
    postgres: Option<Postgres>,
    /// Whether a full restore failed part-way, so that the next reset must be one too.
    half_restored: bool,
}

impl Engine {
    /// Boxed, or each crate that awaits a request would compile the whole engine again.
    pub fn answer(&self, request: Request) -> BoxFuture<'_, Result<Value>> {
        Box::pin(self.dispatch(request))
    }

    async fn dispatch(&self, request: Request) -> Result<Value> {
        let outside = &self.network.outside;
        match request {
            Request::Info => reply(self.current_info()),
            Request::HostVariables => reply(self.plan.host_variables()),
            Request::View => reply(self.view().id()),
            Request::Credentials => reply(self.state.read().await.database()?.credentials()),
            Request::Psql => reply(self.psql().await?),
            Request::Reset(reset) => reply(Box::pin(self.reset(reset)).await?),
            Request::Snapshot(name) => {
                reply(Box::pin(self.state.write().await.postgres()?.snapshot(&name)).await?)
            }
            Request::Restart(service) => reply(Box::pin(self.restart(service.as_deref())).await?),
            Request::Cursors => reply(self.catch_up().await?),
            Request::Logs(query) => reply(self.logs(&query).await?),
            Request::Log(source, text) => {
                self.log.append(&source, text.lines().map(|line| sandtest_spec::harmless(line).into()));
                Ok(Value::Null)
            }
            Request::DatabaseTrace(start) => {
                reply(Box::pin(self.state.read().await.database()?.trace(start)).await?)
            }
            Request::Tally => reply(Box::pin(self.state.read().await.database()?.tally()).await?),
            Request::DatabaseIsBusy => reply(Box::pin(self.state.read().await.database()?.is_busy()).await?),
            Request::DatabaseIsUnchanged => {
                reply(Box::pin(self.state.read().await.database()?.is_unchanged()).await)
            }
            Request::Exits => reply(Box::pin(self.exits()).await?),
            Request::NextExit => reply(self.next_exit().await),
            Request::Warnings => reply(self.warnings().await?),
            Request::Outdated => reply(self.outdated().await?),
            Request::PrivatePaths => reply(self.state.read().await.scene.private_paths()),
            Request::Overridden => reply(&*self.state.read().await.scene.overridden.lock()),
            Request::SetStubs(stubs, test) => {
                pod::check_stubs(&self.plan, &stubs)?;
                outside.set_stubs(stubs, test);
                Ok(Value::Null)
            }
            Request::SetAddedStubs(stubs) => reply(self.set_added_stubs(stubs)?),
            Request::AddedStubs => reply(&*self.added_stubs.lock()),
            Request::HasPendingCall => reply(outside.has_pending_call()),
            Request::Calls(since, wait) => reply(network::read(outside.calls(), since, wait).await),
            Request::Mail(since, wait) => reply(network::read(outside.mail(), since, wait).await),
            Request::StartRecording => {
                outside.start_recording();
                Ok(Value::Null)
            }
            Request::NextRecorded => reply(outside.next_recorded().await),
        }
    }

    /// A restart reads the `env_file`s again, so they may have given the services new credentials.
    fn current_info(&self) -> Info {
        Info { confidential: sandtest_spec::redact::registered(), ..self.info.clone() }
    }

    fn set_added_stubs(&self, added: Vec<Stub>) -> Result<()> {
        let mut stubs = start::stack_stubs(&self.plan.config, &self.info.env)?;
        stubs.retain(|configured| added.iter().all(|stub| stub.name != configured.name));
        stubs.splice(..0, added.iter().cloned());
        pod::check_stubs(&self.plan, &stubs)?;
        self.network.outside.set_stack_stubs(stubs);
        *self.added_stubs.lock() = added;
        Ok(())
    }

    fn view(&self) -> View {
        self.view.lock().clone()
    }

    async fn psql(&self) -> Result<Placed> {
        let state = self.state.read().await;
        let (beside_server, mut command) = state.database()?.psql();
        if !state.scene.ground.image.is_host() {
            return Ok((beside_server.id(), command));
        }
        (command.cwd, command.user) = (None, None);
        command.env.retain(|name, _| name.starts_with("PG"));
        Ok((self.view().id(), command))
    }

    async fn outdated(&self) -> Result<Option<String>> {
        match &self.origin {
            Some(origin) => origin.outdated().await,
            None => Ok(None),
        }
    }

    /// Nobody may be there to be told why the sandbox ended.
    pub fn log_last_words(&self) {
        let words = self.sandbox.last_words().unwrap_or_default();
        words.lines().for_each(|line| self.log.append_text("sandbox", line));
    }

    /// Waits until all that has been written so far is in the log.
    async fn catch_up(&self) -> Result<Cursors> {
        let postgres = async {
            // During a reset or restart there is no step to be exact about, and `logs -f` must go on.
            if let Ok(state) = self.state.try_read()
                && let Some(postgres) = &state.postgres
            {
                return Ok(postgres.mark().await?);
            }
            Ok(None)
        };
        let ((), database) = tokio::try_join!(self.services.catch_up(), postgres)?;
        let calls = self.network.catch_up();
        Ok(Cursors { log: self.log.end(), calls, mail: self.network.outside.mail().cursor(), database })
    }

    pub fn may_have_logged_since(&self, start: &Cursors) -> bool {
        let Ok(state) = self.state.try_read() else { return true };
        let traced = state.postgres.as_ref().zip(start.database.as_ref());
        self.log.end() != start.log
            || traced.is_some_and(|(postgres, mark)| postgres.may_have_run_since(mark))
    }

    async fn logs(&self, query: &LogQuery) -> Result<LogPage> {
        self.plan.check_log_source(query)?;
        self.catch_up().await?;
        Ok(self.log.read_waiting(query).await)
    }

    async fn exits(&self) -> Result<Vec<ServiceExit>> {
        if let Some(postgres) = &self.state.read().await.postgres {
            postgres.death().await?;
        }
        self.catch_up().await?;
        Ok(self.known_exits().await)
    }

    /// Postgres comes first, since its end is usually the cause of the others.
    async fn known_exits(&self) -> Vec<ServiceExit> {
        self.state.read().await.postgres_exit().into_iter().chain(self.services.exits()).collect()
    }

    async fn next_exit(&self) -> ServiceExit {
        loop {
            let ended = self.services.ended.notified();
            if let Some(exit) = self.known_exits().await.into_iter().next() {
                return exit;
            }
            tokio::time::timeout(POSTGRES_CHECK, ended).await.ok();
        }
    }

    async fn warnings(&self) -> Result<Vec<String>> {
        let mut warnings = self.info.warnings.clone();
        warnings.extend(self.log.warning());
        warnings.extend(self.outdated().await?);
        if let Some(postgres) = &self.state.read().await.postgres
            && !self.info.services.is_empty()
        {
            postgres.sync_log().await?;
            if !postgres.app_connected() {
                warnings.push(
                    "the app never connected to this stack's Postgres, so it may be using SQLite or another \
                     database; give it `${DATABASE_URL}` under the name that it reads"
                        .into(),
                );
            }
        }
        Ok(warnings)
    }
}

impl State {
    fn postgres(&mut self) -> Result<&mut Postgres> {
        self.postgres.as_mut().ok_or(Error::NoDatabase)
    }

    fn database(&self) -> Result<&Postgres> {
        self.postgres.as_ref().ok_or(Error::NoDatabase)
    }

    fn postgres_exit(&self) -> Option<ServiceExit> {
        self.postgres.as_ref()?.exited().map(exit_of_postgres)
    }
}

fn exit_of_postgres((exit, tail): (Exit, Vec<String>)) -> ServiceExit {
    ServiceExit { service: POSTGRES.into(), how: exit.to_string(), tail }
}

fn reply(value: impl Serialize) -> Result<Value> {
    serde_json::to_value(value).map_err(|error| Error::Connection(error.into()))
}
