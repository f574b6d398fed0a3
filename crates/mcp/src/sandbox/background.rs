//! The `sandbox_exec_*` tools, which run a command in the background while the agent polls it, writes to it
//! and signals it.

use std::sync::Arc;

use parking_lot::Mutex;
use sandtest_logging::LogIgnored;
use sandtest_sandbox::{Channel, Command, Process, Signal, View, Writer};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use super::NameArg;
use super::command::{Options, Program, exit_code};
use super::content::{byte_limit, bytes};
use super::create::Defaults;
use super::logs::Logger;
use super::monitor::Monitor;
use crate::call::Call;
use crate::connections::Connected;
use crate::exec_session::{Entry, ExecSession, Transcript};
use crate::failure::{Failure, Result};
use crate::tool::Effect::{Changes, Reads};
use crate::tool::Tool;

const MAX_SESSIONS: usize = 128;

pub(super) fn tools() -> Vec<Tool> {
    vec![
        Tool::new(
            "sandbox_exec_start",
            Changes,
            start,
            "Start a command, such as a server, and do not wait for it.",
        ),
        Tool::new(
            "sandbox_exec_poll",
            Reads,
            poll,
            "Read a started command's events from `cursor` on, without waiting.",
        ),
        Tool::new(
            "sandbox_exec_write_stdin",
            Changes,
            write,
            "Write to a started command's input, or close it.",
        ),
        Tool::new("sandbox_exec_signal", Changes, signal, "Signal a started command's process group."),
        Tool::new(
            "sandbox_exec_close",
            Changes,
            close,
            "Forget a started command, and kill it if it still runs.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Id {
    exec_session_id: String,
}

impl Id {
    fn find(&self, call: &Call) -> Result<Arc<ExecSession>> {
        let (id, exec_sessions) = (&self.exec_session_id, &call.server.exec_sessions);
        exec_sessions.sweep(call.settings.session_ttl);
        exec_sessions.touch(id).ok_or_else(|| {
            Failure::new(format!(
                "exec session `{id}` not found; it was closed, left idle, or another server's"
            ))
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct StartArgs {
    #[serde(flatten)]
    sandbox: NameArg,
    command: String,
    #[serde(default)]
    args: Vec<String>,
    /// `command` is a shell script
    #[serde(default)]
    shell: bool,
    #[serde(default)]
    close_stdin: bool,
    #[serde(flatten)]
    options: Options,
}

async fn start(call: Call, args: StartArgs) -> Result<Value> {
    let StartArgs { sandbox, command, args, shell, close_stdin, mut options } = args;
    if call.server.exec_sessions.sweep(call.settings.session_ttl) >= MAX_SESSIONS {
        return Err(Failure::new(format!("{MAX_SESSIONS} exec sessions are open; sandbox_exec_close some")));
    }
    let program = match (shell, args.is_empty()) {
        (true, false) => return Err(Failure::invalid("with `shell`, put the arguments in `command`")),
        (true, true) => Program::Script { script: command, shell: None },
        (false, _) => Program::Arguments([vec![command], args].concat()),
    };
    let (first_input, name) = (options.take_stdin(&call)?.unwrap_or_default(), sandbox.parse()?);
    let (Connected { stack, view, record }, stop) = options.connect(&call, &name).await?;
    let command = options.command(&call, &stack, Defaults::of(&record.plan)?, program).await?;
    let Process { stdin, events, control } =
        spawn(&call, view, Command { piped_stdin: true, ..command }).await?;

    let id = format!("exec-{}", uuid::Uuid::new_v4().simple());
    let data = json!({ "execSessionId": id, "sandbox": name, "stopSandboxOnExit": stop.is_some() });
    let stdin = Arc::new(tokio::sync::Mutex::new(stdin));
    // Lock before the task is spawned, so that no later write can come before the initial input.
    let mut input = stdin.clone().lock_owned().await;
    let feed = async move {
        // A command may exit without reading its input, so a failed write is not an error.
        feed(&mut input, &first_input, close_stdin).await.log_ignored();
    };
    let transcript = Arc::new(Mutex::new(Transcript::new(control.pid())));
    let monitor = Monitor {
        logger: Logger::new(&stack, control.pid(), options.tty),
        control: control.clone(),
        transcript: transcript.clone(),
        timeout: options.time_limit(&call),
        non_zero_is_error: options.treat_non_zero_as_error,
        stop,
    };
    let must_see_end = monitor.timeout.is_some() || monitor.stop.is_some();
    let tasks = [tokio::spawn(feed), tokio::spawn(monitor.run(events))].map(AbortOnDropHandle::new);
    let session =
        ExecSession { control, stdin, transcript, max_bytes: options.max_bytes, must_see_end, _tasks: tasks };
    call.server.exec_sessions.insert(id, session);
    Ok(data)
}

/// Starts a process that may outlive the server. If the call is cancelled during the start, the process is
/// killed, because the agent would never get its id.
async fn spawn(call: &Call, view: View, command: Command) -> Result<Process> {
    let cleanup_call = call.clone();
    // The task survives a cancelled call. Its result is then dropped, which kills the process.
    let starting = call.server.tasks.spawn(async move {
        let process = view.spawn(command).await?;
        let control = process.control.clone();
        let kill =
            cleanup_call.on_drop(async move { Ok(control.signal_group(Signal::KILL).await.map(drop)?) });
        Result::<_>::Ok((process, kill))
    });
    let (process, kill) = starting.await??;
    kill.dismiss();
    Ok(process)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PollArgs {
    #[serde(flatten)]
    id: Id,
    #[serde(default)]
    cursor: usize,
    /// Events. Default 100
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
    /// For each event
    max_bytes: Option<usize>,
}

async fn poll(call: Call, PollArgs { id, cursor, limit, max_bytes }: PollArgs) -> Result<Value> {
    let session = id.find(&call)?;
    let max_bytes = byte_limit(&call, max_bytes.or(session.max_bytes));
    let transcript = session.transcript.lock();
    if let dropped @ 1.. = transcript.dropped_since(cursor) {
        call.warn(format!(
            "{dropped} earlier events were dropped; poll more often, or send the output to a file"
        ));
    }
    let (mut events, mut next, mut size) = (Vec::new(), cursor, 0);
    for (index, entry) in transcript.since(cursor).take(limit.unwrap_or(100)) {
        size += entry.size().min(max_bytes);
        if size > max_bytes.max(call.settings.max_output_bytes) {
            break;
        }
        let event = match entry {
            Entry::Started(pid) => json!({ "kind": "started", "pid": pid }),
            Entry::Exited(exit) => json!({ "kind": "exited", "code": exit_code(*exit) }),
            Entry::Output(channel, text) => json!({
                "kind": if *channel == Channel::Stdout { "stdout" } else { "stderr" },
                "data": call.cut(&format!("events[{}].event.data", events.len()), text, max_bytes),
            }),
        };
        events.push(json!({ "index": index, "event": event }));
        next = index + 1;
    }
    Ok(json!({
        "events": events,
        "nextCursor": next,
        "done": transcript.is_done(),
        "exitStatus": transcript.exit.map(|exit| json!({ "code": exit_code(exit), "success": exit.success() })),
        "error": transcript.error,
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WriteArgs {
    #[serde(flatten)]
    id: Id,
    data: Option<String>,
    data_base64: Option<String>,
    #[serde(default)]
    close: bool,
}

async fn write(call: Call, WriteArgs { id, data, data_base64, close }: WriteArgs) -> Result<Value> {
    let (session, data) = (id.find(&call)?, bytes(&call, "data", data, data_base64)?.unwrap_or_default());
    let write = async {
        let mut stdin = session.stdin.lock().await;
        feed(&mut stdin, &data, close).await?;
        Result::<_>::Ok(stdin.is_none())
    };
    let stuck = |_| Failure::new("timed out because the command does not read its input");
    let closed = tokio::time::timeout(call.settings.default_timeout, write).await.map_err(stuck)??;
    Ok(json!({ "execSessionId": id.exec_session_id, "written": data.len(), "stdinClosed": closed }))
}

async fn feed(stdin: &mut Option<Writer>, data: &[u8], close: bool) -> Result<()> {
    if !data.is_empty() {
        let closed = || Failure::new("the command's input is closed");
        stdin.as_mut().ok_or_else(closed)?.write_all(data).await.map_err(|_| closed())?;
    }
    if close {
        *stdin = None;
    }
    Ok(())
}

#[derive(Deserialize, JsonSchema)]
struct SignalArgs {
    #[serde(flatten)]
    id: Id,
    signal: SignalArg,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum SignalArg {
    Number(i32),
    Name(SignalName),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum SignalName {
    Hup,
    Int,
    Term,
    Kill,
}

async fn signal(call: Call, SignalArgs { id, signal }: SignalArgs) -> Result<Value> {
    let signal = match signal {
        SignalArg::Name(SignalName::Hup) => Signal::HUP,
        SignalArg::Name(SignalName::Int) => Signal::INT,
        SignalArg::Name(SignalName::Term) => Signal::TERM,
        SignalArg::Name(SignalName::Kill) => Signal::KILL,
        SignalArg::Number(number) => Signal::from_named_raw(number)
            .ok_or_else(|| Failure::invalid(format!("`signal` must be from 1 to 31, not {number}")))?,
    };
    let signaled = id.find(&call)?.control.signal_group(signal).await?;
    Ok(json!({ "execSessionId": id.exec_session_id, "signaled": signaled }))
}

async fn close(call: Call, id: Id) -> Result<Value> {
    let session = id.find(&call)?;
    call.server.exec_sessions.remove(&id.exec_session_id);
    if !session.transcript.lock().is_done() {
        session.control.signal_group(Signal::KILL).await?;
    }
    Ok(json!({ "execSessionId": id.exec_session_id, "closed": true }))
}
