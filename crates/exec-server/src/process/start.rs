//! Starting a process, and reporting what it does.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Channel, Command, Event, Events, TerminalSize};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::variables::EnvPolicy;
use crate::peer::Peer;
use crate::policy::{Confinement, Policy, Purpose, Rules};
use crate::rpc::{Error, Location, Result};
use crate::session::{Log, Process, Session, Stream};
use crate::state::ServerState;

const TERMINAL: TerminalSize = TerminalSize { rows: 24, columns: 80 };
/// The exit code for a process that was lost with its sandbox. No real process can have this code.
const LOST_EXIT_CODE: i32 = -1;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Start {
    process_id: String,
    argv: Vec<String>,
    arg0: Option<String>,
    cwd: Location,
    env: Option<BTreeMap<String, String>>,
    env_policy: Option<EnvPolicy>,
    metadata: Option<Metadata>,
    tty: Option<bool>,
    pipe_stdin: Option<bool>,
    sandbox: Option<Policy>,
    enforce_managed_network: Option<bool>,
    network_proxy: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    thread_id: Option<String>,
    tool_call_id: Option<String>,
}

pub(crate) async fn start(peer: &Peer, mut params: Start) -> Result<Value> {
    let mut command = params.take_command(&peer.server)?;
    peer.server.environment.keep_search_path(&mut command);
    let id = params.process_id.clone();
    let process = peer.session.processes.reserve(&id)?;
    let mut input = process.input.lock().await;
    let spawned = spawn(peer, command, &params).await;
    // `set` cannot fail, because only this call sets the cell.
    process.control.set(spawned.as_ref().ok().map(|(started, _)| started.control.clone())).log_ignored();
    let (started, confinement) = spawned.inspect_err(|error| {
        process.log.send_modify(|log| _ = log.close(Some(error.message.clone())));
        peer.session.processes.release(&id);
    })?;
    input.pipe = started.stdin;
    // `linuxSeccomp` is the protocol's only name for confinement on Linux.
    let result = json!({ "processId": id, "sandboxType": if confinement.is_some() { "linuxSeccomp" } else { "none" } });
    let reporter = Reporter {
        server: peer.server.clone(),
        session: peer.session.clone(),
        process: process.clone(),
        id,
        on_terminal: params.tty == Some(true),
        confinement,
    };
    peer.server.tasks.spawn(reporter.run(started.events));
    Ok(result)
}

impl Start {
    fn take_command(&mut self, server: &ServerState) -> Result<Command> {
        if self.argv.is_empty() {
            return Err(Error::invalid("argv is empty"));
        }
        if self.network_proxy.is_some() {
            return Err(Error::refused("cannot enforce networkProxy; use [network] allow in sandtest.toml"));
        }
        let stack = server.stack.info();
        let mut env = match self.env_policy.take() {
            Some(policy) => policy.apply(&stack.env)?,
            None => BTreeMap::new(),
        };
        env.extend(self.env.take().unwrap_or_default());
        if let Some(Metadata { thread_id, tool_call_id }) = self.metadata.take() {
            env.extend(thread_id.map(|id| ("CODEX_THREAD_ID".to_owned(), id)));
            env.extend(tool_call_id.map(|id| ("CODEX_TOOL_CALL_ID".to_owned(), id)));
        }
        Ok(Command {
            argv: std::mem::take(&mut self.argv),
            arg0: self.arg0.take(),
            env,
            clear_env: true,
            cwd: Some(self.cwd.path()?),
            user: Some(stack.user),
            piped_stdin: self.pipe_stdin == Some(true),
            terminal: (self.tty == Some(true)).then_some(TERMINAL),
            kill_on_drop: true,
            ..Command::default()
        })
    }
}

async fn spawn(
    peer: &Peer,
    command: Command,
    params: &Start,
) -> Result<(sandtest_sandbox::Process, Option<Confinement>)> {
    let (server, base) = (&peer.server, peer.server.stack.view().await?);
    let rules = Rules::of(params.sandbox.as_ref(), &server.stack, &base.files()).await?;
    // Codex's managed network needs its proxy, which does not run in the sandbox, so such a process gets no
    // network.
    let is_offline = params
        .sandbox
        .as_ref()
        .is_some_and(|policy| policy.restricts_network() || params.enforce_managed_network == Some(true));
    if !is_offline && rules.allow_everything() {
        let started = peer.session.view_of(&base).await?.spawn(command).await;
        return Ok((started.map_err(Error::spawning)?, None));
    }
    let confinement =
        Confinement::new(&server.stack, &server.placeholders, &base, &rules, Purpose::Process { is_offline })
            .await?;
    match confinement.view().spawn(Command { apart: true, ..command }).await {
        Ok(started) => Ok((started, Some(confinement))),
        Err(error) => {
            confinement.end(&server.placeholders).await?;
            Err(Error::spawning(error))
        }
    }
}

struct Reporter {
    server: Arc<ServerState>,
    session: Arc<Session>,
    process: Arc<Process>,
    id: String,
    on_terminal: bool,
    confinement: Option<Confinement>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Notification<'a, T> {
    process_id: &'a str,
    #[serde(flatten)]
    event: T,
}

impl Reporter {
    async fn run(mut self, events: Events) {
        let followed = self.session.ended.run_until_cancelled(self.follow(events)).await;
        let mut failure = followed.and_then(Result::err);
        if let Some(confinement) = self.confinement.take() {
            failure = failure.or(confinement.end(&self.server.placeholders).await.err());
        }
        if !self.process.log.borrow().has_exited() {
            self.report("process/exited", |log| log.exit(LOST_EXIT_CODE, false)).await;
        }
        self.report("process/closed", |log| log.close(failure.map(|error| error.message))).await;
        self.process.input.lock().await.pipe = None;
        self.session.processes.retire(self.id);
    }

    async fn follow(&self, mut events: Events) -> Result<()> {
        while let Some(event) = events.next().await? {
            match event {
                Event::Output(channel, bytes) => {
                    let stream = match channel {
                        _ if self.on_terminal => Stream::Pty,
                        Channel::Stdout => Stream::Stdout,
                        Channel::Stderr => Stream::Stderr,
                    };
                    self.report("process/output", |log| log.output(stream, bytes)).await;
                }
                Event::Exited(exit) => {
                    self.report("process/exited", |log| log.exit(exit.code(), self.confinement.is_some()))
                        .await;
                }
            }
        }
        Ok(())
    }

    async fn report<T: Serialize>(&self, method: &str, record: impl FnOnce(&mut Log) -> T) {
        let mut event = None;
        self.process.log.send_modify(|log| event = Some(record(log)));
        self.session.notify(method, Notification { process_id: &self.id, event }).await;
    }
}
